// Every command has a button that shows its key.

const FRAME_SECONDS = 1 / 15; // as in render/preview.py
const SPEEDS = [1, 2, 4, 0.5];
const KEY_SIGNS = {
  ArrowLeft: "←",
  ArrowRight: "→",
  ArrowUp: "↑",
  ArrowDown: "↓",
  PageUp: "PgUp",
  PageDown: "PgDn",
  Delete: "Del",
};
const commands = [];

// `keys` has the key that is shown, and then others. `run` is told whether Shift is held.
// `text` may be a function, and a button with no text is hidden.
function command(place, keys, text, run, isEnabled = () => true) {
  const sign = keys.length ? [element("kbd", "", KEY_SIGNS[keys[0]] ?? keys[0])] : [];
  const button = element("button", "", ...sign, element("span", ""));
  button.onclick = (click) => run(click.shiftKey);
  byId(place).append(button);
  commands.push({ keys, text, run, isEnabled, button });
  return button;
}

function drawCommands() {
  for (const { text, isEnabled, button } of commands) {
    const shown = typeof text === "function" ? text() : text;
    button.lastChild.textContent = shown;
    button.hidden = !shown;
    button.disabled = !isEnabled();
  }
  for (const [index, button] of [...byId("labels").children].entries()) {
    button.className = colourOf(keyedLabels[index]);
    button.title = keyedLabels[index] ?? "";
    button.ariaPressed = keyedLabels[index] === selected()?.sentence;
  }
}

// Such as "S", "Space" or "Ctrl+Z". Letters of other alphabets go by their place on the keyboard.
function keyName({ key, code, ctrlKey, metaKey, shiftKey }) {
  let name = /^[!-~]+$/.test(key) ? key : code.replace(/^(Key|Digit)/, "");
  if (name.length === 1) name = name.toUpperCase();
  return ctrlKey || metaKey ? `Ctrl+${shiftKey ? "Shift+" : ""}${name}` : name;
}

function pressKey(press) {
  const [name, target] = [keyName(press), press.target];
  if (press.altKey || press.isComposing || drag) return;
  if (target.matches("input[list]")) {
    if (name === "Escape") draw(); // puts the old text back
    if (["Enter", "Escape", "Ctrl+S"].includes(name)) target.blur();
    if (name !== "Ctrl+S") return;
  }
  if (target.matches("button, input") && ["Space", "Enter"].includes(name)) return;
  const found = commands.find(({ keys }) => keys.includes(name));
  if (!found) return;
  press.preventDefault();
  if (press.repeat && /^[A-Z]$/.test(name)) return; // a held C would check every video
  if (found.isEnabled()) found.run(press.shiftKey);
}

// Where the selected event cannot have its edge at the playhead, the event on that side gets it.
function setEdge(side, free) {
  const time = video.currentTime;
  const fits = (event) => (side === "start" ? event.end - time : time - event.start) > TOUCHING;
  const nearest = side === "start" ? current.events.find(fits) : current.events.findLast(fits);
  const event = selected() && fits(selected()) ? selected() : nearest;
  if (!event) return say(`No event can ${side} here.`);
  pick(event.id);
  const events = withEdge(current.events, event, side, time, current.draft.duration, free);
  edit(events, `Set the ${side} of “${labelText(event)}”.`);
}

function startRewording() {
  video.pause();
  byId("sentence").focus();
  byId("sentence").select();
}

function reword(sentence) {
  edit(
    reworded(current.events, selected(), sentence),
    `Labelled ${spanText(selected())} “${sentence}”.`,
  );
}

function addEvent() {
  pick(freeId(current.events));
  edit(added(current.events, video.currentTime, current.draft.duration), "Added an event.");
  startRewording();
}

function splitEvent() {
  const time = video.currentTime;
  const event = [selected(), ...current.events].find((own) => own && canSplit(own, time));
  if (!event) return say("To split an event, put the playhead inside it.");
  pick(freeId(current.events));
  edit(split(current.events, event, time), `Split at ${clock(time, 1)}.`);
}

function deleteEvent() {
  edit(removed(current.events, selected()), `Deleted “${labelText(selected())}”.`);
}

// The event before (-1) or after (1) the selected one, or else the playhead.
function neighbour(step) {
  const { events } = current;
  if (selected()) return events[events.indexOf(selected()) + step];
  const time = video.currentTime;
  return step > 0 ? events.find((e) => e.start >= time) : events.findLast((e) => e.start < time);
}

function stepTo(step) {
  const event = neighbour(step) ?? selected();
  if (event) goToEvent(event);
}

function stepFrames(frames) {
  video.pause();
  seek(video.currentTime + frames * FRAME_SECONDS);
}

function nextSpeed() {
  const speed = SPEEDS[(SPEEDS.indexOf(video.playbackRate) + 1) % SPEEDS.length];
  video.defaultPlaybackRate = video.playbackRate = speed;
}

// For commands that change the whole video's state.
const andDraw = (action, message) => () => {
  action();
  draw();
  say(message);
};

function setUpEventCommands() {
  const add = command.bind(null, "event-commands");
  const join = () => edit(joinedWithNext(current.events, selected()), "Joined two events.");
  add(["Enter"], "Reword", startRewording, selected);
  add(["I"], "Start here", (shift) => setEdge("start", shift));
  add(["O"], "End here", (shift) => setEdge("end", shift));
  add(["A"], "Add", addEvent);
  add(["S"], "Split", splitEvent);
  add(["J"], "Join next", join, () => selected() && neighbour(1));
  add(["Delete", "Backspace"], "Delete", deleteEvent, selected);
  add(
    ["Ctrl+Z"],
    "Undo",
    andDraw(() => current.undo(), "Undone."),
    () => current.past.length,
  );
  add(
    ["Ctrl+Y", "Ctrl+Shift+Z"],
    "Redo",
    andDraw(() => current.redo(), "Redone."),
    () => current.future.length,
  );
  LABEL_KEYS.forEach((key, index) => {
    const label = () => keyedLabels[index];
    command(
      "labels",
      [key],
      label,
      () => reword(label()),
      () => label() && selected(),
    );
  });
}

function setUpViewCommands() {
  const add = command.bind(null, "view-commands");
  const jump = (step) => (shift) => seek(video.currentTime + (shift ? 10 : 1) * step);
  const play = () => (video.paused ? video.play().catch(() => {}) : video.pause());
  add(["Space"], () => (video.paused ? "Play" : "Pause"), play).id = "play";
  add(["F"], () => `Speed ${video.playbackRate}×`, nextSpeed);
  add(["ArrowLeft"], "−1 s", jump(-1)).title = "10 s with Shift";
  add(["ArrowRight"], "+1 s", jump(1)).title = "10 s with Shift";
  add([","], "−1 frame", () => stepFrames(-1));
  add(["."], "+1 frame", () => stepFrames(1));
  add(["ArrowUp"], "Previous event", () => stepTo(-1));
  add(["ArrowDown"], "Next event", () => stepTo(1));
  add(["+", "="], "Zoom in", () => zoomTo(zoom * 2, video.currentTime));
  add(["-"], "Zoom out", () => zoomTo(zoom / 2, video.currentTime));
  add(["Home"], "", () => seek(0));
  add(["End"], "", () => seek(Infinity));
}

function setUpDraftCommands() {
  const add = command.bind(null, "draft-commands");
  const useDraft = andDraw(() => current.change(current.asDrafted()), "This is the draft again.");
  const useReferences = andDraw(
    () => current.change(current.asReferenced()),
    "Copied the references.",
  );
  add(
    [],
    "Use the draft",
    useDraft,
    () => current.isEdited || current.state.key !== current.draft.key,
  );
  add([], () => (current.draft.references.length ? "Use the references" : ""), useReferences);
}

function setUpVideoCommands() {
  const add = command.bind(null, "video-commands");
  if (isIndex) {
    const other = (step) => labellings[labellings.indexOf(current) + step];
    command(
      "video-steps",
      ["PageUp"],
      "Back",
      () => openVideo(other(-1)),
      () => other(-1),
    );
    command(
      "video-steps",
      ["PageDown"],
      "Next",
      () => openVideo(other(1)),
      () => other(1),
    );
    add(["C"], () => (current.state.checked ? "Uncheck" : "Check and go on"), toggleChecked);
  }
  add(["Ctrl+S"], isIndex ? "Save the table of all" : "Save the table", saveTable).id = "save";
}

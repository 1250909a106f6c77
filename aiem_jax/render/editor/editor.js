// What is open and what is selected, and the drawing of all that depends on them.

const dataElement = document.querySelector("#draft, #index");
const isIndex = dataElement.id === "index";
const drafts = [JSON.parse(dataElement.textContent)].flat();
const labellings = drafts.map((draft) => new Labelling(draft));

let current = labellings[0];
let thumbnails = [];
let selectedId = null;
let isPicked = false; // the user chose the selected event, so it does not just follow the playhead
let mediaProblem = "";

const selected = () => current.events.find((event) => event.id === selectedId);

function say(message) {
  byId("status").textContent = message;
}

async function openVideo(labelling) {
  current = labelling;
  [thumbnails, selectedId, isPicked, mediaProblem] = [[], null, false, ""];
  URL.revokeObjectURL(video.src);
  video.removeAttribute("src");
  video.load();
  if (isIndex) history.replaceState(null, "", `#${labelling.draft.key}`);
  fitTimeline();
  draw();
  seek(0);
  const media = await (isIndex ? ask(labelling.address, labelling.draft.key, noVideo) : ownMedia());
  if (current !== labelling) return;
  [thumbnails, mediaProblem] = [media.thumbnails, ""];
  const time = video.currentTime;
  video.src = URL.createObjectURL(media.webm);
  video.currentTime = time;
  draw();

  function noVideo() {
    if (current !== labelling) return;
    mediaProblem = `The page of ${labelling.draft.name} does not answer. It was moved or made again, so run aiem caption on this folder once more.`;
    draw();
  }
}

// Gives the open video these events, as one step that can be undone.
function edit(events, message) {
  if (events !== current.events) current.change({ events, isDraft: false });
  draw();
  say(message);
}

function pick(id) {
  [selectedId, isPicked] = [id, true];
  drawSelection();
}

function goToEvent(event) {
  pick(event.id);
  seek(event.start);
}

function seek(time) {
  video.currentTime = clamp(time, 0, current.draft.duration);
  followPlayhead();
}

// The selection is the event under the playhead. In a gap it stays, and while the video is paused
// so does a picked event, so that its edge can be set in its neighbour.
function followPlayhead() {
  const [time, event] = [video.currentTime, selected()];
  const isBetween = (other) =>
    (event.end <= other.start + TOUCHING && other.end < time) ||
    (time < other.start - TOUCHING && other.end <= event.start + TOUCHING);
  const isNear = event && !current.events.some((other) => other !== event && isBetween(other));
  const under =
    event && covers(event, time) ? event : current.events.findLast((e) => covers(e, time));
  const stays = isNear && (!under || (isPicked && video.paused));
  const id = (stays ? event : under)?.id ?? null;
  if (id !== selectedId && !isDragging()) {
    [selectedId, isPicked] = [id, false];
    drawSelection();
  }
  drawPlayhead();
}

function draw() {
  const labels = labelsInUse(labellings);
  assignKeys(labels);
  suggest(byId("sentences"), labels);
  drawHeader();
  drawVideos();
  drawTracks(current.events);
  drawCards();
  drawSelection();
  followPlayhead();
}

function drawHeader() {
  const { draft, events, state } = current;
  const facts = [clock(draft.duration), count(events.length, "event")];
  if (draft.references.length) facts.push(count(draft.references.flat().length, "reference"));
  if (current.isEdited) facts.push("edited");
  document.querySelector("h1").textContent = isIndex ? oneLine(draft.name) : draft.title;
  byId("facts").textContent = facts.join(" · ");
  byId("group").value = current.group;
  suggest(byId("groups"), [...new Set(labellings.map((own) => own.group))].filter(Boolean));
  byId("warning").textContent = labellings.every((own) => own.isStored)
    ? mediaProblem
    : "This browser's storage is full or forbidden, so a reload loses your edits. Save the table before you leave.";
  byId("notice").textContent =
    state.key === draft.key
      ? ""
      : "These are your labels from an earlier draft. “Use the draft” shows the new one.";
}

function drawSelection() {
  const [event, field] = [selected(), byId("sentence")];
  for (const old of document.querySelectorAll(".selected")) old.classList.remove("selected");
  for (const own of document.querySelectorAll(`[data-id="${selectedId}"]`))
    own.classList.add("selected");
  field.value = event?.sentence ?? "";
  field.disabled = !event;
  field.placeholder = event ? "Type a label, then press Enter" : "No event is selected";
  revealCard();
  drawCommands();
}

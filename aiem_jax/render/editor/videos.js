// The index's list of videos, and saving the table.

const videoButtons = [];
const canTakeReferences = (own) =>
  own.draft.references.length && !own.isEdited && !own.state.checked;

function setUpVideos() {
  byId("folder").hidden = false;
  for (const labelling of labellings) {
    const button = element(
      "button",
      "",
      element("b", "", oneLine(labelling.draft.name)),
      element("span", ""),
    );
    button.onclick = () => openVideo(labelling);
    videoButtons.push(button);
    byId("videos").append(element("li", "", button));
  }
  byId("all-references").onclick = () => {
    for (const own of labellings.filter(canTakeReferences)) own.change(own.asReferenced());
    draw();
  };
}

function drawVideos() {
  if (!isIndex) return;
  labellings.forEach((labelling, index) => {
    const button = videoButtons[index];
    button.lastChild.textContent = summaryOf(labelling);
    button.classList.toggle("checked", labelling.state.checked);
    button.ariaCurrent = labelling === current;
  });
  videoButtons[labellings.indexOf(current)].scrollIntoView({ block: "nearest" });
  const checked = labellings.filter(({ state }) => state.checked).length;
  byId("progress").textContent = `${checked} of ${labellings.length} checked`;
  const referenced = labellings.filter(canTakeReferences).length;
  byId("all-references").hidden = !referenced;
  byId("all-references").textContent = `Use references (${count(referenced, "video")})`;
}

function summaryOf({ draft, events, state, group, isEdited }) {
  const parts = [count(events.length, "event")];
  if (state.checked || isEdited) parts.push(state.checked ? "checked" : "edited");
  else if (events.length) {
    const mean = draft.events.reduce((sum, event) => sum + event.score, 0) / draft.events.length;
    parts.push(`score ${mean.toFixed(2)}`);
  }
  if (group) parts.push(group);
  return parts.join(" · ");
}

// Marks the open video as checked and opens the next that is not. A second use takes the mark away.
function toggleChecked() {
  current.change({ checked: !current.state.checked });
  const place = labellings.indexOf(current);
  const next = [...labellings.slice(place), ...labellings].find(({ state }) => !state.checked);
  say(next ? "" : "Every video is checked. Save the table.");
  if (next && next !== current) openVideo(next);
  else draw();
}

function saveTable() {
  const chosen = labellings.filter(({ state }) => state.checked || !byId("only-checked").checked);
  if (!chosen.length) return say("Nothing was saved, because no video is checked.");
  for (const labelling of chosen) {
    const unnamed = labelling.events.find((event) => event.edited && !event.sentence);
    if (!unnamed) continue;
    if (labelling !== current) openVideo(labelling);
    goToEvent(unnamed);
    return alert("Nothing was saved, because this event has no label. Give it one, or delete it.");
  }
  const name = isIndex ? "labels.csv" : `${current.draft.title.replace(/\.\w+$/, "")}.csv`;
  download(name, tableOf(chosen));
  const events = count(chosen.flatMap((own) => own.events).length, "event");
  const untouched = chosen.filter((own) => !own.isEdited && !own.state.checked).length;
  const caveat = isIndex && untouched ? `, ${untouched} of them as drafted` : "";
  say(`Sent ${name} to your downloads: ${events} in ${count(chosen.length, "video")}${caveat}.`);
}

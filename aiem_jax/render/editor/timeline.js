// The timeline: its ticks, bars and playhead, zooming, and dragging.

const TICK_SECONDS = [0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 36000];
const PIXELS = {
  betweenTicks: 80,
  ofSnapping: 7,
  ofTypicalEvent: 32,
  ofSecondAtMost: 200,
  ofClick: 3,
};
const timeline = byId("timeline");
const scroller = byId("scroller");
let zoom = 1; // the timeline's width, in windows
let drag = null;

const isDragging = () => Boolean(drag?.side);
const pixelsPerSecond = () => (zoom * scroller.clientWidth) / current.draft.duration;
const percent = (time) => `${clamp(time / current.draft.duration, 0, 1) * 100}%`;
const timeAt = (pointer) =>
  (pointer.clientX - timeline.getBoundingClientRect().left) / pixelsPerSecond();

// `time` stays where it is on the screen.
function zoomTo(wanted, time) {
  const offset = clamp(time * pixelsPerSecond() - scroller.scrollLeft, 0, scroller.clientWidth);
  const most = (PIXELS.ofSecondAtMost * current.draft.duration) / scroller.clientWidth;
  zoom = Math.max(1, Math.min(wanted, most));
  timeline.style.width = `${zoom * 100}%`;
  scroller.scrollLeft = time * pixelsPerSecond() - offset;
  drawTicks();
}

// Shows the whole video, unless its events would then be too narrow to drag.
function fitTimeline() {
  const lengths = current.events.map((event) => event.end - event.start).sort((a, b) => a - b);
  const typical = lengths[lengths.length >> 1] || Infinity;
  zoomTo((PIXELS.ofTypicalEvent * current.draft.duration) / (typical * scroller.clientWidth), 0);
}

// Only those in view, because a long video has thousands.
function drawTicks() {
  const scale = pixelsPerSecond();
  const step = TICK_SECONDS.find((seconds) => seconds * scale >= PIXELS.betweenTicks) ?? 360000;
  const last = Math.min(
    (scroller.scrollLeft + scroller.clientWidth) / scale,
    current.draft.duration,
  );
  const ticks = [];
  for (
    let time = Math.floor(scroller.scrollLeft / scale / step) * step;
    time < last;
    time += step
  ) {
    ticks.push(element("span", "", clock(time, step < 1 ? 1 : 0)));
    ticks.at(-1).style.left = percent(time);
  }
  byId("ticks").replaceChildren(...ticks);
}

function drawTracks(events) {
  const { references } = current.draft;
  const title = (index) => (references.length > 1 ? `Reference ${index + 1}` : "Reference");
  const others = references.flatMap((own, index) => [element("h2", "", title(index)), track(own)]);
  byId("tracks").replaceChildren(track(events), ...others);
}

// A row of bars, with another lane wherever events overlap.
function track(events) {
  const freeFrom = [0];
  const bars = events.map((event) => {
    const free = freeFrom.findIndex((time) => time <= Math.max(event.start, 0) + TOUCHING);
    const lane = free >= 0 ? free : freeFrom.length;
    freeFrom[lane] = event.end;
    return bar(event, lane);
  });
  const row = element("div", "track", ...bars);
  row.style.setProperty("--lanes", freeFrom.length);
  return row;
}

function bar(event, lane) {
  const made = element(
    "div",
    `bar ${colourOf(event.sentence)}`,
    element("span", "", labelText(event)),
  );
  made.title = `${spanText(event)}: ${event.sentence}`;
  made.style.left = percent(event.start);
  made.style.width = percent(
    Math.min(event.end, current.draft.duration) - Math.max(event.start, 0),
  );
  made.style.setProperty("--lane", lane);
  if ("id" in event) {
    made.dataset.id = event.id;
    made.classList.toggle("selected", event.id === selectedId);
    made.append(element("i", "edge start"), element("i", "edge end"));
  }
  return made;
}

function drawPlayhead() {
  const time = video.currentTime;
  const playing = current.events.filter((event) => covers(event, time));
  byId("playhead").style.left = percent(time);
  byId("time").textContent = clock(time, 2);
  byId("now").textContent = playing.map(labelText).join("\n");
  timeline.ariaValueMax = current.draft.duration;
  timeline.ariaValueNow = time.toFixed(1);
}

function revealPlayhead() {
  const offset = video.currentTime * pixelsPerSecond() - scroller.scrollLeft;
  const isHidden = offset < 0 || offset > 0.97 * scroller.clientWidth;
  if (isHidden && !drag) scroller.scrollLeft += offset - 0.2 * scroller.clientWidth;
}

// Dragging an edge moves it, and dragging anywhere else moves the playhead.
function startDrag(pointer) {
  if (pointer.button !== 0) return;
  timeline.setPointerCapture(pointer.pointerId);
  const id = pointer.target.closest("[data-id]")?.dataset.id;
  if (id) pick(Number(id));
  if (!pointer.target.matches(".edge")) {
    drag = {};
    return seek(timeAt(pointer));
  }
  video.pause();
  const [event, side] = [selected(), pointer.target.matches(".start") ? "start" : "end"];
  const edges = edgesOf([...current.events, ...current.draft.references.flat()]);
  const marks = [0, current.draft.duration, video.currentTime, ...edges];
  drag = { event, side, from: timeAt(pointer), events: null };
  drag.marks = marks.filter((mark) => Math.abs(mark - event[side]) > TOUCHING);
  seek(event[side]);
}

function continueDrag(pointer) {
  if (!drag) return;
  if (!drag.side) return seek(timeAt(pointer));
  const { event, side, from, marks } = drag;
  const moved = timeAt(pointer) - from;
  if (!drag.events && Math.abs(moved) * pixelsPerSecond() < PIXELS.ofClick) return;
  const reach = pointer.shiftKey ? 0 : PIXELS.ofSnapping / pixelsPerSecond();
  const time = snapped(event[side] + moved, marks, reach);
  drag.events = withEdge(
    current.events,
    event,
    side,
    time,
    current.draft.duration,
    pointer.shiftKey,
  );
  drawTracks(drag.events);
  seek(drag.events.find(({ id }) => id === event.id)[side]); // shows the picture at the edge
}

function endDrag() {
  const { events, side } = drag ?? {};
  drag = null;
  if (events) edit(events, `Moved the ${side}.`);
}

function turnWheel(wheel) {
  if (wheel.ctrlKey) zoomTo(zoom * 2 ** (-clamp(wheel.deltaY, -50, 50) / 100), timeAt(wheel));
  else if (zoom > 1 && scroller.scrollHeight <= scroller.clientHeight) {
    scroller.scrollLeft += wheel.deltaX + wheel.deltaY;
  } else return;
  wheel.preventDefault();
}

function setUpTimeline() {
  timeline.addEventListener("pointerdown", startDrag);
  timeline.addEventListener("pointermove", continueDrag);
  timeline.addEventListener("lostpointercapture", endDrag);
  scroller.addEventListener("wheel", turnWheel, { passive: false });
  scroller.addEventListener("scroll", drawTicks);
  window.addEventListener("resize", drawTicks);
}

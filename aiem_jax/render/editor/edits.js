// What can be done to a list of events. An edit gives a new list, and leaves the old one for undo.

const SHORTEST = 0.05; // seconds that an edit leaves of an event
const TOUCHING = 0.002; // edges this close are one boundary
const NEW_EVENT_SECONDS = 5;

const inMilliseconds = (time) => Math.round(time * 1000) / 1000;
const inOrder = (events) => events.toSorted((a, b) => a.start - b.start || a.end - b.end);
const covers = (event, time) => event.start <= time + TOUCHING && time + TOUCHING < event.end;
const changed = (event, fields) => ({ ...event, ...fields, edited: true });
const freeId = (events) => 1 + Math.max(-1, ...events.map((event) => event.id));
const removed = (events, event) => events.filter((other) => other !== event);
const replaced = (events, event, ...others) => inOrder([...removed(events, event), ...others]);

// `side` is "start" or "end". Unless the edge is `free`, a neighbour that it touches or runs into
// moves with it, and the edge stops before that neighbour would vanish.
function withEdge(events, event, side, wanted, duration, free) {
  const [facing, outward] = side === "end" ? ["start", 1] : ["end", -1];
  const gapTo = (other, time) => outward * (other[facing] - time);
  const isBeyond = (other) => other !== event && gapTo(other, event[side]) > -TOUCHING;
  const neighbours = new Set(free ? [] : events.filter(isBeyond));
  const spare = (one) => Math.min(SHORTEST, one.end - one.start);
  const inner = event[facing] + outward * spare(event);
  const stops = [...neighbours].map((other) => other[side] - outward * spare(other));
  const time = inMilliseconds(
    side === "end"
      ? Math.max(inner, Math.min(wanted, duration, ...stops))
      : Math.min(inner, Math.max(wanted, 0, ...stops)),
  );
  if (time === event[side]) return events;
  const follows = (other) => gapTo(other, event[side]) < TOUCHING || gapTo(other, time) < 0;
  const moved = (other) => {
    if (other === event) return changed(event, { [side]: time });
    return neighbours.has(other) && follows(other) ? changed(other, { [facing]: time }) : other;
  };
  return inOrder(events.map(moved));
}

function reworded(events, event, sentence) {
  if (sentence === event.sentence) return events;
  return replaced(events, event, changed(event, { sentence, phrases: [] }));
}

const canSplit = (event, time) => Math.min(time - event.start, event.end - time) >= SHORTEST;

// The second half gets the free id.
function split(events, event, time) {
  const first = changed(event, { end: inMilliseconds(time) });
  return replaced(events, event, first, changed(event, { id: freeId(events), start: first.end }));
}

function joinedWithNext(events, event) {
  const next = events[events.indexOf(event) + 1];
  const whole = changed(event, { end: Math.max(event.end, next.end) });
  return replaced(removed(events, next), event, whole);
}

// The new event has the free id and no label. It lasts a few seconds, or until the next edge.
function added(events, time, duration) {
  const start = inMilliseconds(clamp(time, 0, Math.max(0, duration - SHORTEST)));
  const later = edgesOf(events).filter((edge) => edge >= start + SHORTEST);
  const end = inMilliseconds(Math.min(start + NEW_EVENT_SECONDS, duration, ...later));
  return inOrder([...events, { id: freeId(events), start, end, sentence: "", edited: true }]);
}

const edgesOf = (events) => events.flatMap((event) => [event.start, event.end]);

// The mark that is nearest to the time, if one is within reach.
function snapped(time, marks, reach) {
  const near = marks.filter((mark) => Math.abs(mark - time) <= reach);
  return near.sort((a, b) => Math.abs(a - time) - Math.abs(b - time))[0] ?? time;
}

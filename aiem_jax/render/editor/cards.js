// The list of events, each with a picture and the references that it matches.

const LEAST_TIOU = 0.1; // below this a reference only grazes an event, and counts as missed
const cards = byId("cards");

function tiou(a, b) {
  const overlap = Math.min(a.end, b.end) - Math.max(a.start, b.start);
  return overlap > 0 ? overlap / (Math.max(a.end, b.end) - Math.min(a.start, b.start)) : 0;
}

// Each reference goes with the event that overlaps it most, or else on a card of its own.
function drawCards() {
  const made = new Map(current.events.map((event) => [event, eventCard(event)]));
  for (const reference of inOrder(current.draft.references.flat())) {
    const overlaps = current.events.map((event) => tiou(event, reference));
    const best = Math.max(0, ...overlaps);
    if (best >= LEAST_TIOU) {
      const event = current.events[overlaps.indexOf(best)];
      made.get(event).lastChild.append(beside(reference, `tIoU ${best.toFixed(2)}`));
    } else made.set(reference, card(reference, "missed", beside(reference, "missed")));
  }
  cards.replaceChildren(...inOrder([...made.keys()]).map((event) => made.get(event)));
  if (!made.size)
    cards.append(
      element("li", "none", "No events. The table will say that nothing happens in this video."),
    );
}

// The middle one of the thumbnails within the event. An event that was added may have none.
function pictureOf(event) {
  const within = thumbnails.filter(({ time }) => event.start <= time && time <= event.end);
  if (!within.length) return element("div", "picture");
  return Object.assign(element("img", "picture"), { src: within[within.length >> 1].url, alt: "" });
}

function card(event, kind, ...lines) {
  const made = element("li", `card ${kind}`, pictureOf(event), element("div", "", ...lines));
  made.role = "option";
  made.onclick = () => ("id" in event ? goToEvent(event) : seek(event.start));
  return made;
}

const when = (text, note) => element("p", "when", text, element("span", "", note));

function eventCard(event) {
  const note = event.edited ? "edited" : "score" in event ? `score ${event.score.toFixed(2)}` : "";
  const lines = [when(spanText(event), note), element("p", "sentence", labelText(event))];
  if (event.phrases?.length) {
    lines.push(
      element("ul", "phrases", ...event.phrases.map((phrase) => element("li", "", phrase))),
    );
  }
  const made = card(event, `event ${colourOf(event.sentence)}`, ...lines);
  made.id = `card-${event.id}`;
  made.dataset.id = event.id;
  return made;
}

function beside(reference, note) {
  const heading = when(spanText(reference), note);
  return element("div", "beside", heading, element("p", "", `Reference: ${reference.sentence}`));
}

function revealCard() {
  const own = byId(`card-${selectedId}`);
  cards.setAttribute("aria-activedescendant", own?.id ?? "");
  // The list must not move under the pointer of someone who is about to click in it.
  if (own && (video.paused || !cards.matches(":hover"))) {
    const [top, bottom] = [own.offsetTop, own.offsetTop + own.offsetHeight];
    const isHidden = top < cards.scrollTop || bottom > cards.scrollTop + cards.clientHeight;
    if (isHidden) cards.scrollTop = top - (cards.clientHeight - own.offsetHeight) / 3;
  }
}

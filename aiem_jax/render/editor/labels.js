// The labels in use, with their colours and their number keys.

const COLOURS = 10; // page.css has a class for each
const LABEL_KEYS = [..."1234567890"];
const labelColours = new Map();
const keyedLabels = LABEL_KEYS.map(() => undefined);

function colourOf(sentence) {
  if (!sentence) return "";
  if (!labelColours.has(sentence)) labelColours.set(sentence, labelColours.size % COLOURS);
  return `colour-${labelColours.get(sentence)}`;
}

// The commonest first. What a person wrote outweighs what a model drafted.
function labelsInUse(labellings) {
  const weights = new Map();
  const weigh = ({ sentence }, weight) =>
    weights.set(sentence, (weights.get(sentence) ?? 0) + weight);
  for (const { draft, events } of labellings) {
    for (const event of events) weigh(event, event.edited ? 1000 : 1);
    for (const event of draft.references.flat()) weigh(event, 1000);
  }
  weights.delete("");
  return [...weights.keys()].sort((a, b) => weights.get(b) - weights.get(a));
}

// A label keeps its key until a commoner one needs it.
function assignKeys(labels) {
  const commonest = labels.slice(0, LABEL_KEYS.length);
  for (const label of commonest.filter((label) => !keyedLabels.includes(label))) {
    const free = keyedLabels.indexOf(undefined);
    keyedLabels[free >= 0 ? free : keyedLabels.findLastIndex((old) => !commonest.includes(old))] =
      label;
  }
}

// The labels in use, with their colours and their number keys.

const LABEL_KEYS = [..."1234567890"]; // page.css has a colour for each
const keyedLabels = LABEL_KEYS.map(() => undefined);

// Labels with a key all differ in colour. Any other gets one from its letters.
function colourOf(sentence) {
  if (!sentence) return "";
  const key = keyedLabels.indexOf(sentence);
  const sum = [...sentence].reduce((total, letter) => total + letter.codePointAt(0), 0);
  return `colour-${key >= 0 ? key : sum % LABEL_KEYS.length}`;
}

// The commonest first. What a person wrote or checked outweighs what a model drafted.
function labelsInUse(labellings) {
  const weights = new Map();
  const weigh = ({ sentence }, weight) =>
    weights.set(sentence, (weights.get(sentence) ?? 0) + weight);
  for (const { draft, events, state } of labellings) {
    for (const event of events) weigh(event, event.edited || state.checked ? 1000 : 1);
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

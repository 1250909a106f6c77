// The table that `aiem train --train` reads. It follows to_csv in render/formats.py.

const NO_TEXT = "\u2060"; // stands for an empty sentence

// An apostrophe keeps a spreadsheet from running the text as a formula.
const asTextCell = (text) => (/^'*\s*[=+\-@]/.test(text) ? `'${text}` : text);

// Every cell is quoted, so that text stays in one cell whichever separator a spreadsheet expects.
const tableRow = (cells) =>
  cells.map((cell) => `"${String(cell).replaceAll('"', '""')}"`).join(",");

function tableOf(labellings) {
  const hasGroups = labellings.some(({ group }) => group);
  const lines = [hasGroups ? "video,start,end,sentence,group" : "video,start,end,sentence"];
  const byName = labellings.toSorted((a, b) => (a.draft.name < b.draft.name ? -1 : 1));
  for (const { draft, events, group } of byName) {
    const spans = events.map((e) => [e.start, e.end, asTextCell(e.sentence) || NO_TEXT]);
    const groupCell = hasGroups ? [asTextCell(group)] : [];
    // A row with no span says that nothing happens in the video.
    for (const span of spans.length ? spans : [["", "", ""]]) {
      lines.push(tableRow([asTextCell(draft.name), ...span, ...groupCell]));
    }
  }
  const text = `${lines.join("\n")}\n`;
  return /[^\x00-\x7f]/.test(text) ? `\ufeff${text}` : text; // Excel needs the mark to read UTF-8
}

function download(name, text) {
  const link = element("a", "");
  link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  link.download = name;
  link.click();
}

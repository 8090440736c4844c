// Sorts, filters and pages the group tables. Only one page is ever on the screen, and cells are set as text.
const PAGE_ROWS = 50;
const MOST_PRINTED = 5000;
// The characters that fit across a sheet of A4 or Letter, in the printed tables' type.
const PRINTED_WIDTH = 122;
const PLAIN_LETTERS = { ß: "ss", æ: "ae", œ: "oe", ø: "o", ł: "l", đ: "d", ð: "d", þ: "th", ı: "i" };
const data = JSON.parse(document.getElementById("data").textContent);
const collator = new Intl.Collator(undefined, { numeric: true });

const count = (number) => number.toLocaleString("en");

function add(parent, tag, properties) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

// Text without the differences that a reader would not notice, or could not type.
function searchable(text) {
  return text
    .replace(/[‘’ʼ`´]/g, "'")
    .replace(/[“”]/g, '"')
    .normalize("NFKD")
    .toLowerCase()
    .replace(/\p{Mn}/gu, "")
    .replace(/[ßæœøłđðþı]/g, (letter) => PLAIN_LETTERS[letter])
    .replace(/[‐-―−]/g, "-")
    .replace(/\s+/g, " ")
    .trim();
}

function csvText(cell) {
  const runs = new RegExp(`^(?:${data.formula})`).test(cell) && !new RegExp(`^(?:${data.number})$`).test(cell);
  return `"${((runs ? "'" : "") + cell).replaceAll('"', '""')}"`;
}

function csvCells({ kind, cells }, row) {
  if (kind === "text") return [csvText(cells[row])];
  const parts = cells[row] === "-" ? ["", ""] : cells[row].replaceAll(",", "").split(" to ");
  return parts.slice(0, kind === "range" ? 2 : 1);
}

function download({ columns, file }, rows) {
  const headings = columns.flatMap(({ name, exported }) => (exported.length ? exported : [name])).map(csvText);
  const lines = rows.map((row) => columns.flatMap((column) => csvCells(column, row)));
  const blob = new Blob(["\ufeff", [headings, ...lines].join("\n"), "\n"], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: file }).click();
}

// Missing values go last in either direction.
function comparison({ kind, cells, order }, sign) {
  if (kind === "text") return (a, b) => sign * collator.compare(cells[a], cells[b]);
  const read = (cell) => parseFloat(cell.replaceAll(",", "").replace("inf", "Infinity"));
  const values = order ? order.map((value) => value ?? NaN) : cells.map(read);
  return (a, b) => isNaN(values[a]) - isNaN(values[b]) || sign * (values[a] - values[b]) || 0;
}

function fill(body, columns, rows) {
  body.replaceChildren();
  for (const row of rows) {
    const line = add(body, "tr");
    for (const { cells, kind } of columns) add(add(line, "td", { className: kind }), "span", { textContent: cells[row] });
  }
}

// Sets of columns that each fit across a sheet, and each start with the labels.
function printedParts([labels, ...others]) {
  const longest = (texts) => texts.reduce((most, text) => Math.max(most, text.length), 0);
  function width({ name, kind, cells }) {
    const widest = Math.max(longest(cells), Math.min(longest(name.split(" ")), 24));
    return 2 + (kind === "text" ? Math.min(widest, 24) : widest);
  }
  const total = others.reduce((sum, column) => sum + width(column), 0);
  const most = PRINTED_WIDTH - width(labels);
  // Parts of about one width, so that no column is left on its own.
  const each = Math.min(most, total / Math.ceil(total / most) + 12);
  const parts = [];
  let room = 0;
  for (const column of others) {
    if (width(column) > room) {
      parts.push([labels]);
      room = each;
    }
    parts.at(-1).push(column);
    room -= width(column);
  }
  return parts;
}

function layOutSheet(sheet, { columns }, rows, search) {
  const total = columns[0].cells.length;
  const printed = rows.slice(0, MOST_PRINTED);
  const notice = [printed.length === total ? `All ${count(total)} rows.` : `${count(printed.length)} of ${count(total)} rows.`];
  if (rows.length < total) notice.push(`Only those that match “${search}” are printed.`);
  if (printed.length < rows.length) notice.push("For the rest, download the table from this report on a screen.");
  sheet.replaceChildren();
  printedParts(columns).forEach((part, number, parts) => {
    const which = parts.length > 1 ? [`Columns, part ${number + 1} of ${parts.length}.`] : [];
    add(sheet, "p", { className: "quiet", textContent: [...notice, ...which].join(" ") });
    const table = add(sheet, "table");
    const header = add(add(table, "thead"), "tr");
    for (const { name, kind } of part) add(header, "th", { className: kind, textContent: name });
    fill(add(table, "tbody"), part, printed);
  });
}

const wordsOf = (text) => searchable(text).match(/[\p{L}\p{N}]+/gu) ?? [];

// What a row can be found by: its label, and the words of that and of its other text, such as its verdict.
function searchKeys({ noun, columns }) {
  const texts = columns.filter(({ kind }) => kind === "text");
  return columns[0].cells.map((label, row) => ({
    label: searchable(label),
    words: ` ${wordsOf([noun, ...texts.map(({ cells }) => cells[row])].join(" ")).join(" ")} `,
  }));
}

// The strictest reading that finds anything, so that "rat 9" is not also rat 90, nor "Kansas" Arkansas.
function matching(order, keys, noun, search) {
  const [wanted, words] = [searchable(search), wordsOf(search)];
  const readings = [
    ({ label }) => `${noun} ${label}` === wanted,
    (key) => words.length && words.every((word) => key.words.includes(` ${word}`)),
    ({ label }) => label.includes(wanted),
  ];
  for (const reading of readings) {
    const found = order.filter((row) => reading(keys[row]));
    if (found.length) return found;
  }
  return [];
}

function show(table, place) {
  const { heading, noun, columns } = table;
  const section = document.querySelectorAll("#groups > section")[place];
  const [screen, sheet] = [".screen", ".sheet"].map((name) => section.querySelector(name));
  const controls = add(screen, "div", { className: "controls" });
  // The history entry restores the search, with the order and the page, so the browser must not.
  const search = add(controls, "input", { type: "search", autocomplete: "off", placeholder: "Find", ariaLabel: `Find by ${noun}` });
  const buttons = ["First", "Previous", "Next", "Last", "Download CSV"].map((textContent) => add(controls, "button", { textContent }));
  const status = add(controls, "span", { role: "status" });
  const frame = add(screen, "div", { className: "scroll long", tabIndex: 0, role: "region", ariaLabel: heading });
  const hint = add(screen, "p", { className: "quiet", textContent: "Scroll the table sideways for more columns." });
  const grid = add(frame, "table");
  const header = add(add(grid, "thead"), "tr");
  const body = add(grid, "tbody");
  const keys = searchKeys(table);
  const state = { search: "", sorted: null, sign: 1, first: 0, ...history.state?.[place] };
  let order, rows;

  const lastStart = () => Math.max(0, Math.ceil(rows.length / PAGE_ROWS) - 1) * PAGE_ROWS;

  function sort() {
    order = keys.map((_, row) => row);
    if (columns[state.sorted]) order.sort(comparison(columns[state.sorted], state.sign));
    const direction = state.sign > 0 ? "ascending" : "descending";
    [...header.children].forEach((cell, number) => (cell.ariaSort = number === state.sorted ? direction : null));
  }

  function draw(start) {
    rows = matching(order, keys, searchable(noun), state.search);
    const first = (state.first = Math.max(0, Math.min(start, lastStart())));
    const last = Math.min(first + PAGE_ROWS, rows.length);
    fill(body, columns, rows.slice(first, last));
    frame.scrollTop = 0;
    const filtered = rows.length < keys.length ? ` that match, among ${count(keys.length)}` : "";
    status.textContent = rows.length
      ? `${count(first + 1)} to ${count(last)} of ${count(rows.length)}${filtered}`
      : `No ${noun} matches “${state.search.trim()}”.`;
    // A button that is truly disabled would drop the keyboard's focus.
    const idle = [first === 0, first === 0, last === rows.length, last === rows.length, !rows.length];
    buttons.forEach((button, number) => (button.ariaDisabled = String(idle[number])));
  }

  function go(start) {
    draw(start);
    history.replaceState({ ...history.state, [place]: state }, "");
  }

  columns.forEach(({ name, kind, meaning, ascending }, number) => {
    const cell = add(header, "th", { scope: "col", className: kind });
    add(cell, "button", { textContent: name, title: meaning }).onclick = () => {
      state.sign = state.sorted === number ? -state.sign : ascending ? 1 : -1;
      state.sorted = number;
      sort();
      go(0);
    };
  });
  // A heading that takes the focus must come out from under the labels, which stay at the left.
  header.addEventListener("focusin", ({ target }) => {
    if (target.parentNode === header.firstChild || !target.matches(":focus-visible")) return;
    frame.style.scrollPaddingLeft = `${header.firstChild.offsetWidth}px`;
    target.parentNode.scrollIntoView({ block: "nearest", inline: "nearest" });
  });
  search.value = state.search;
  search.oninput = () => {
    state.search = search.value;
    go(0);
  };
  const [first, previous, next, last, save] = buttons;
  first.onclick = () => go(0);
  previous.onclick = () => go(state.first - PAGE_ROWS);
  next.onclick = () => go(state.first + PAGE_ROWS);
  last.onclick = () => go(lastStart());
  save.onclick = () => rows.length && download(table, rows);
  for (const button of [first, previous, next, last]) button.hidden = keys.length <= PAGE_ROWS;
  const prepare = () => layOutSheet(sheet, table, rows, state.search.trim());
  addEventListener("beforeprint", prepare);
  matchMedia("print").addEventListener("change", ({ matches }) => matches && prepare());
  const sizes = new ResizeObserver(() => (hint.hidden = frame.scrollWidth <= frame.clientWidth));
  for (const box of [frame, grid]) sizes.observe(box);
  sort();
  draw(state.first);
  if (matchMedia("print").matches) prepare();
}

function enlargeable(figure) {
  const button = add(figure.querySelector("figcaption"), "button", { textContent: "Enlarge" });
  const frame = figure.querySelector(".frame");
  button.onclick = frame.onclick = () => {
    const isLarge = figure.classList.toggle("large");
    button.textContent = isLarge ? "Shrink" : "Enlarge";
    frame.tabIndex = isLarge ? 0 : -1;
    (document.activeElement === button ? button : frame).scrollIntoView({ block: "nearest" });
  };
}

data.tables.forEach(show);
document.querySelectorAll("figure").forEach(enlargeable);

// Sorts, filters and pages the group tables. Only one page is ever in the document, and cells are set as text.
const PAGE_ROWS = 50;
const data = JSON.parse(document.getElementById("data").textContent);
const collator = new Intl.Collator(undefined, { numeric: true });

const count = (number) => number.toLocaleString("en");

function add(parent, tag, properties) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function csvCell(cell, numeric) {
  if (numeric) return cell === "-" ? "" : cell.replaceAll(",", "");
  const runs = new RegExp(`^(?:${data.formula})`).test(cell) && !new RegExp(`^(?:${data.number})$`).test(cell);
  return `"${((runs ? "'" : "") + cell).replaceAll('"', '""')}"`;
}

function download(columns, rows) {
  const lines = rows.map((row) => columns.map((column) => csvCell(column.cells[row], column.numeric)));
  const text = [columns.map((column) => csvCell(column.name, false)), ...lines].join("\n") + "\n";
  const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "groups.csv" }).click();
}

function comparison(column, sign) {
  if (!column.numeric) return (a, b) => sign * collator.compare(column.cells[a], column.cells[b]);
  const values = column.cells.map((cell) => parseFloat(cell.replaceAll(",", "").replace("inf", "Infinity")));
  return (a, b) => isNaN(values[a]) - isNaN(values[b]) || sign * (values[a] - values[b]) || 0;
}

function show({ heading, columns }) {
  const section = add(document.getElementById("groups"), "section");
  add(section, "h3", { textContent: heading });
  const controls = add(section, "div", { className: "controls" });
  const search = add(controls, "input", { type: "search", placeholder: "Find a group", ariaLabel: "Find a group" });
  const [back, next, save] = ["Previous", "Next", "Download CSV"].map((textContent) => add(controls, "button", { textContent }));
  const status = add(controls, "span", { role: "status" });
  const table = add(add(section, "div", { className: "scroll" }), "table");
  const header = add(add(table, "thead"), "tr");
  const body = add(table, "tbody");
  const order = columns[0].cells.map((_, row) => row);
  let rows = order;
  let first = 0;

  function draw(start) {
    first = start;
    body.replaceChildren();
    for (const row of rows.slice(first, first + PAGE_ROWS)) {
      const line = add(body, "tr");
      for (const { cells, numeric } of columns) {
        add(add(line, "td", { className: numeric ? "" : "text" }), "span", { textContent: cells[row] });
      }
    }
    const last = Math.min(first + PAGE_ROWS, rows.length);
    status.textContent = `${count(Math.min(first + 1, last))} to ${count(last)} of ${count(rows.length)}`;
    back.disabled = first === 0;
    next.disabled = last === rows.length;
  }

  function filter() {
    const wanted = search.value.toLowerCase();
    rows = order.filter((row) => columns[0].cells[row].toLowerCase().includes(wanted));
    draw(0);
  }

  for (const column of columns) {
    const cell = add(header, "th", { scope: "col", className: column.numeric ? "" : "text" });
    // Labels and ranks start from the top of their order, and other numbers from the largest.
    const unsorted = column === columns[0] || /^(rank|p-value)/.test(column.name) ? "descending" : "ascending";
    add(cell, "button", { textContent: column.name }).onclick = () => {
      const direction = (cell.ariaSort ?? unsorted) === "descending" ? "ascending" : "descending";
      for (const other of header.children) other.ariaSort = other === cell ? direction : null;
      order.sort(comparison(column, direction === "ascending" ? 1 : -1));
      filter();
    };
  }
  search.oninput = filter;
  back.onclick = () => draw(first - PAGE_ROWS);
  next.onclick = () => draw(first + PAGE_ROWS);
  save.onclick = () => download(columns, rows);
  draw(0);
}

data.tables.forEach(show);

// A click on a heading sorts its table. Numbers start with the largest, and blanks stay last.
for (const heading of document.querySelectorAll("table.sortable th")) {
  heading.addEventListener("click", () => {
    const isText = heading.classList.contains("text");
    const before = heading.getAttribute("aria-sort");
    const ascending = before ? before === "descending" : isText;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");

    const body = heading.closest("table").tBodies[0];
    const keyOf = (row) => {
      const cell = row.cells[heading.cellIndex];
      return isText ? cell.textContent.trim() : (cell.dataset.value ?? "");
    };
    const compare = (a, b) => (isText ? a.localeCompare(b, undefined, { numeric: true }) : a - b);
    const rows = [...body.rows].map((row) => [keyOf(row), row]);
    rows.sort(([a], [b]) => (a === "") - (b === "") || (ascending ? 1 : -1) * compare(a, b));
    for (const [, row] of rows) body.append(row);
  });
}

// Lets the reader sort and search each long table. Without scripts, the tables just scroll.
for (const box of document.querySelectorAll(".long")) {
  const body = box.querySelector("tbody");
  const rows = [...body.rows];
  const headers = [...box.querySelectorAll("thead th")];

  const search = box.previousElementSibling;
  const simplified = (text) => text.toLowerCase().replaceAll("_", " ");
  search.hidden = false;
  search.oninput = (event) => {
    const words = simplified(event.target.value).split(" ");
    const matches = (row) => words.every((word) => simplified(row.cells[0].textContent).includes(word));
    for (const row of rows) row.classList.toggle("unmatched", !matches(row));
    search.querySelector("output").value = `${rows.filter(matches).length} of ${rows.length}`;
  };

  headers.forEach((header, column) => {
    const button = document.createElement("button");
    button.append(...header.childNodes);
    header.append(button);
    button.onclick = () => {
      const numeric = "value" in rows[0].cells[column].dataset;
      const ascending = header.ariaSort ? header.ariaSort === "descending" : !numeric;
      const sign = ascending ? 1 : -1;
      const text = (row) => row.cells[column].textContent;
      const value = (row) => parseFloat(row.cells[column].dataset.value);
      const byText = (a, b) => sign * text(a).localeCompare(text(b), "en", { numeric: true });
      // Rows without a value come last in both directions.
      const byValue = (a, b) => isNaN(value(a)) - isNaN(value(b)) || sign * (value(a) - value(b)) || 0;
      body.append(...[...rows].sort(numeric ? byValue : byText));
      for (const other of headers) other.ariaSort = null;
      header.ariaSort = ascending ? "ascending" : "descending";
      box.scrollTop = 0;
    };
  });
}

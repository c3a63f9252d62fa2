// A form's fields, put together as a statement. The server has quoted the names already.

export function statementOf({ opening, closing, fields }) {
  const given = (place) => fields.filter((field) => field.place === place && written(field));
  const lines = [[opening[0], ...given("opening").map(written), opening[1]].join(" ").trim()];
  for (const field of fields) {
    const group = given(field.place);
    if (field.place === "clause" && written(field)) {
      // The first clause reads best beside the opening.
      if (["OF", "PREDICTING"].includes(field.name) && lines.length === 1) lines[0] += ` ${field.name} ${written(field)}`;
      else lines.push(`${field.name} ${written(field)}`);
    } else if (field.place === "using" && field === group[0]) lines.push(`USING ${group.map(written).join(", ")}`);
    else if (field.place === "with" && field === group[0]) lines.push(`WITH ${group.map(option).join(" ")}`);
  }
  const [folds] = given("around");
  if (folds) return `${folds.name} (\n${lines.map((line) => `  ${line}\n`).join("")}) WITH FOLDS ${folds.value};`;
  return `${lines.join("\n")}${closing};`;
}

function written({ control, value }) {
  if (control === "columns") return value.join(", ");
  if (control === "text") return value && `'${value.replaceAll("'", "''")}'`;
  return control === "sql" ? value.trim() : value;
}

const option = (field) => (field.control === "flag" ? field.name : `${field.name} ${written(field)}`);

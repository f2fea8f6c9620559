# Figures and tables in Markdown.

def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;
def grouped: round | tostring | [scan("[0-9]{1,3}(?=(?:[0-9]{3})*$)")] | join(",");
def hundredths: . * 100 | round | "\(. / 100 | floor).\(100 + . % 100 | tostring | .[1:])";
def percent: "\(. * 100 | round)%";
def row: "| \(join(" | ")) |";
def table($title; $columns; rows):
    [rows] | select(length > 0)
    | "", "### \($title)", "", ($columns | row), "|\("---|" * ($columns | length))", (.[] | row);

# The median of a figure over some runs, with the lowest and the highest.
def spread(figure; format):
    map(figure | values)
    | if length == 0 then ""
      elif length == 1 then .[0] | format
      else "\(median | format) (\(min | format)–\(max | format))" end;

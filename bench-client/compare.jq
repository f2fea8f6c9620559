# The table for one scenario of `compare`. $ours and $theirs hold the reports of its runs.

def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;
def grouped: round | tostring | if length > 3 then (.[:-3] | tonumber | grouped) + "," + .[-3:] else . end;
def cell: "\(median | grouped) (\(min | grouped) to \(max | grouped))";
def times: if . >= 0.1 then . * 100 | round / 100 else . * 10000 | round / 10000 end | "\(.)×";

def row(title; figure):
  [$ours[] | figure | numbers] as $a | [$theirs[] | figure | numbers] as $b
  | select(($a | length) > 0 and ($b | length) > 0)
  | (if ($b | median) > 0 then ($a | median) / ($b | median) | times else "-" end) as $ratio
  | "| \(title) | \($a | cell) | \($b | cell) | \($ratio) |";

def notes(name):
  (map(select(.generator_was_the_limit)) | length | select(. > 0)
    | "\(name): the generator was the limit in \(.) of the runs."),
  (map(select(any(.warnings[]; startswith("the rate")))) | length | select(. > 0)
    | "\(name): the rate was not reached in \(.) of the runs."),
  ([.[].refused_sends | to_entries[]] | group_by(.key)[]
    | "\(name): \(map(.value.count) | add | grouped) messages refused with code \(.[0].key), warm-ups included."),
  ([.[].faults // {} | to_entries[] | select(.value > 0)] | group_by(.key)[]
    | "\(name): \(map(.value) | add | grouped) messages \(.[0].key | gsub("_"; " ")).");

"| \($scenario) | ringmq | RocketMQ \($version) | ratio |",
"|---|---|---|---|",
row("messages per broker CPU-second"; .broker.messages_per_cpu_second),
row("messages per second"; (.sent // .consumed).messages_per_second),
row("broker CPU, % of a core"; 100 * .broker.cpu_seconds / .options.duration_seconds),
row("acknowledgement p99, µs"; .sent.latency_micros.p99),
row("end-to-end p99.9, µs"; .consumed.latency_micros.p99_9),
row("peak anonymous memory, MiB"; .broker.peak_anonymous_bytes / 1048576),
([($ours | notes("ringmq")), ($theirs | notes("RocketMQ"))] | select(length > 0) | "", .[])

# The Markdown tables of ../transactions, from an array of all its runs.

include "tables";

def runs($scenario; $name): map(select(.scenario == $scenario and .name == $name));
# A JVM's compilers would fall silent in the end, so their time is not held against it.
def per_cpu_second: .count / (.broker | .cpu_seconds - .compiler_cpu_seconds | select(. > 0));
def share(part): .broker | part / (.cpu_seconds | select(. > 0));

# A row of the ratio of two medians. $bound is a least value, negative for a greatest, or null.
def compare($scenario; $title; figure; format; $bound):
    [runs($scenario; "ringmq", "Kafka")] | select(all(length > 0))
    | ((map(map(figure) | select(length > 0) | median) | select(length == 2 and .[1] > 0) | .[0] / .[1]) // null) as $ratio
    | [$title, (.[] | spread(figure; format)),
        ($ratio | if . == null then "**no figure**"
            elif $bound == null or $bound > 0 and . >= $bound or . <= -$bound then hundredths
            else "**\(hundredths)**" end),
        ($bound | if . == null then "" elif . > 0 then "At least \(.)" else "At most \(-.)" end)];

def against($part; $title):
    table("Against \($title). Bold is a miss."; ["Figure", "ringmq", "Kafka", "Ratio", "Target"];
        compare($part; "Transactions a second"; .per_second; grouped; null),
        compare($part; "Transactions per broker CPU-second"; per_cpu_second; grouped; 3),
        compare($part; "Commit p50 in ms, flat out"; .p50_micros / 1000; hundredths; null),
        compare($part; "Commit p99 in ms, flat out"; .p99_micros / 1000; hundredths; -0.5),
        compare("\($part)-paced"; "Commit p50 in ms, at half Kafka's rate"; .p50_micros / 1000; hundredths; null),
        compare("\($part)-paced"; "Commit p99 in ms, at half Kafka's rate"; .p99_micros / 1000; hundredths; -0.5));

against("default"; "Kafka with its defaults"),
against("synced"; "Kafka with log.flush.interval.messages=1"),

table("Runs";
    ["Run", "Broker", "Transactions", "A second", "CPU seconds", "Kernel threads", "Compilers", "Remarks"];
    map(select(.broker)) | group_by([.scenario, .name])[]
    | [(.[0] | .scenario, .name), spread(.count; grouped), spread(.per_second; grouped),
        spread(.broker.cpu_seconds; hundredths),
        spread(share(.kernel_cpu_seconds); percent), spread(share(.compiler_cpu_seconds); percent),
        (if all(.broker.was_quiet) then "" else "not quiet" end)]),

(map(select(.kibibytes)) | select(length > 0)
    | table("ringmq's anonymous memory in MiB";
        ["Work", "Seconds", "Before", (range(1; 11) | "\(10 * .)%"), "Idle"];
        .[] | ["\(.count | grouped) \(.scenario | ltrimstr("memory-"))",
            (.seconds | grouped), (.kibibytes[] / 1024 | grouped)]))

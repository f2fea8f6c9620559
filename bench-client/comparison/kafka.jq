# The Markdown tables of ../kafka, from an array of all its runs. $rows names the rows to show.

include "tables";

def runs($scenario; $broker):
    map(select((.options.scenario | test("^(\($scenario))$")) and .options["label"] == $broker
        and (.failures | length) == 0));
def work: .sent // .consumed;
# A JVM's compilers would fall silent in the end, so their time is not held against it.
def per_cpu_second:
    work.messages_in_whole_run / (.broker | .cpu_seconds - .compiler_cpu_seconds | select(. > 0));
def mebibytes: .broker.peak_anonymous_bytes / 1048576;
def thousandths: . * 1000 | round / 1000 | tostring;

# A row of the ratio of two medians. $bound is a least value, or negative for a greatest.
def compare($row; $title; $ours; $theirs; figure; format; $bound):
    select($rows | split(" ") | index($row))
    | ([$ours, $theirs | map(figure | values) | select(length > 0) | median] | select(length == 2 and .[1] > 0)
        | .[0] / .[1]) // null
    | [$title, ($ours, $theirs | spread(figure; format)),
        (if . == null then "**no figure**"
         elif $bound > 0 and . >= $bound or . <= -$bound then thousandths
         else "**\(thousandths)**" end),
        (if $bound > 0 then "At least \($bound)" else "At most \(-$bound)" end)];
def costs($row; $title; $ours; $theirs; $bound): compare($row; $title; $ours; $theirs; per_cpu_second; grouped; $bound);
def against_kafka($row; $title; $scenario; $bound):
    costs($row; $title; runs($scenario; "ringmq"); runs($scenario; "Kafka"); $bound);
def against_native($title; $reader):
    costs("cross"; $title; runs("foreign-to-\($reader)"; "ringmq"); runs("native-to-\($reader)"; "ringmq"); 0.5);
def peak($broker): [runs("(plain|keyed|latency)-.*"; $broker) | max_by(mebibytes) | values];

table("Targets: messages per broker CPU-second, unless stated. Bold is a miss.";
    ["Work", "ringmq", "Kafka, or native records", "Ratio", "Target"];
    against_kafka("plain"; "Produce"; "plain-produce"; 4),
    against_kafka("plain"; "Consume"; "plain-consume"; 2),
    against_kafka("keyed"; "Produce, 1,000 partitions and keys"; "keyed-produce"; 6),
    against_kafka("keyed"; "Consume, 1,000 partitions and keys"; "keyed-consume"; 2),
    costs("synced"; "Produce, ringmq synced"; runs("synced-produce"; "ringmq"); runs("plain-produce"; "Kafka"); 3),
    compare("latency"; "End-to-end p99.9 in ms, at \(map(.options.rate | values)[0] // 0 | grouped) a second";
        runs("latency-batch"; "ringmq"); runs("latency-batch"; "Kafka");
        .consumed.latency_micros.p99_9 | values / 1000; hundredths; -0.2),
    against_native("Kafka's consumer on RocketMQ's records"; "kafka"),
    against_native("Remoting pulls on Kafka's records"; "remoting"),
    compare("memory"; "Anonymous memory in MiB, at its peak"; peak("ringmq"); peak("Kafka"); mebibytes; grouped; -0.1)),

table("Runs";
    ["Run", "Broker", "Messages", "A second", "To a request", "CPU seconds", "Kernel threads", "Compilers", "MiB", "Remarks"];
    group_by(.options | [.scenario, .["label"]])[]
    | [(.[0].options | .scenario, .["label"]),
        spread(work.messages_in_whole_run; grouped),
        spread(work.messages_per_second; grouped),
        spread(work.traffic | .messages / (.requests | select(. > 0)); grouped),
        spread(.broker.cpu_seconds; hundredths),
        spread(.broker | .kernel_cpu_seconds / (.cpu_seconds | select(. > 0)); percent),
        spread(.broker | .compiler_cpu_seconds / (.cpu_seconds | select(. > 0)); percent),
        spread(mebibytes; grouped),
        ([.[] | (select(.broker.was_quiet | not) | "not quiet"), (select(.generator_was_the_limit) | "generator at its limit"),
            (select(.reached_its_rate == false) | "rate not reached"), (select(.failures[0]) | "failed")]
            | unique | join(", "))])

# The Markdown tables of the replication scenarios, from an array of all their runs.

include "tables";

def runs($scenario):
    map(select((.options.scenario | sub("@.*"; "")) == $scenario and (.failures | length) == 0));
def of($broker): map(select(.options["label"] == $broker)) | select(length > 0);
def brokers: "ringmq", "RocketMQ", "Kafka";
def workloads: ["single", "Single sends"], ["batch", "Batches of 100"];

def per(seconds): .sent.messages_in_whole_run / (seconds | select(. > 0));
def refused: [.[].refused_sends[].count] | add // 0 | grouped;
def p99: spread(.sent.latency_micros.p99 | values / 1000; hundredths);

# A master and its slave write the same bytes, so each is given half of the kernel's threads.
def kernel_share: .broker.kernel_cpu_seconds / (1 + (.options.replica_pids | length));
def process_seconds: .broker.cpu_seconds - .broker.kernel_cpu_seconds;
def master_cost: per(process_seconds + kernel_share);
def slave_cost: select(.options.replica_pids != []) | per(.broker.replica_cpu_seconds + kernel_share);
def group_seconds:
    .broker.cpu_seconds + .broker.replica_cpu_seconds - .broker.compiler_cpu_seconds;

def kept($alone; figure): (map(figure) | median) / ($alone | map(figure) | median);

table("A synchronous master";
    ["Work", "Layout", "Master: messages per CPU-second", "Slave: the same", "Messages a second",
        "p99, ms", "Not acknowledged"];
    workloads as [$work, $title]
    | (["alone", "Unreplicated"], ["with-slave", "With a slave"]) as [$layout, $name]
    | runs("sync-cost-\($work)-\($layout)") | select(length > 0)
    | [$title, $name, spread(master_cost; grouped), spread(slave_cost; grouped),
        spread(.sent.messages_per_second; grouped), p99, refused]),

table("What it keeps of its unreplicated messages per CPU-second";
    ["Work", "With its share of kernel threads", "Its process alone", "Target: 0.80 for both",
        "All that ran on its cores", "Of its messages a second"];
    workloads as [$work, $title]
    | (runs("sync-cost-\($work)-alone") | select(length > 0)) as $alone
    | runs("sync-cost-\($work)-with-slave") | select(length > 0)
    | [kept($alone; master_cost), kept($alone; per(process_seconds))] as $kept
    | [$title, ($kept[] | hundredths), if ($kept | min) >= 0.8 then "met" else "MISSED" end,
        (kept($alone; per(.broker.busy_core_seconds)) | hundredths),
        (kept($alone; .sent.messages_per_second) | hundredths)]),

table("Its median send at a fixed rate, synced";
    ["Messages a second", "Unreplicated, ms", "With a slave, ms", "Ratio", "Target: at most 1.30"];
    (runs("sync-cost-paced-alone") | select(length > 0)) as $alone
    | runs("sync-cost-paced-with-slave") | select(length > 0)
    | kept($alone; .sent.latency_micros.p50) as $ratio
    | [(.[0].options.rate | grouped), ($alone, . | spread(.sent.latency_micros.p50 / 1000; hundredths)),
        ($ratio | hundredths), if $ratio <= 1.3 then "met" else "MISSED" end]),

table("Three replicas";
    ["Work", "Broker", "Messages a second", "Per CPU-second of all three", "p99, ms",
        "Not acknowledged", "Compiling, besides"];
    workloads as [$work, $title] | brokers as $broker
    | runs("replicated-\($work)") | of($broker)
    | [$title, $broker, spread(.sent.messages_per_second; grouped),
        spread(per(group_seconds); grouped), p99, refused,
        (map(.broker.compiler_cpu_seconds / group_seconds) | median | percent)]),

table("Failover: seconds until a send is acknowledged";
    ["Broker", "After kill -9", "After SIGSTOP"];
    brokers as $broker | map(select(has("seconds"))) | of($broker)
    | [$broker, (runs("failover-KILL", "failover-STOP") | spread(.seconds; hundredths))]),

table("Warnings"; ["Scenario", "Broker", "Runs", "Warning"];
    [.[] | [.options.scenario, .options["label"], (.warnings[]? | sub("[:;,].*"; ""))]
        | select(length > 2) | .[:2] + (.[2:] | unique[] | [.])]
    | group_by(.)[] | .[0][:2] + ["\(length)", .[0][2]])

# A table of the runs of knobs.sh: medians, with the range where it says most.

def tidy: if . >= 100 then round elif . >= 10 then (. * 10 | round) / 10 else (. * 100 | round) / 100 end;
def sorted(f): map(f // empty) | sort;
def median(f): sorted(f) | if length == 0 then "" else .[length / 2 | floor] | tidy end;
def ranged(f): sorted(f) | if length == 0 then "" else "\(median(.)) (\(first | tidy)–\(last | tidy))" end;
def scaled(by): if . then . / by else null end;
def latency: (.consumed.latency_micros // .sent.latency_micros) as $it | if .sent then $it else null end;

"| Load | Setting | Thousands a second | Thousands per CPU-second | p50, ms | p99, ms | p99.9, ms | Syncs | Cached, MiB |",
"|---|---|---|---|---|---|---|---|---|",
(group_by([.load, .place])[] | [
    .[0].load,
    .[0].setting,
    ranged((.sent // .consumed).messages_per_second | scaled(1000)),
    ranged(.broker.messages_per_cpu_second | scaled(1000)),
    median(latency.p50 | scaled(1000)),
    ranged(latency.p99 | scaled(1000)),
    ranged(latency.p99_9 | scaled(1000)),
    median(.status.logSyncs | tonumber),
    median(.cached_mib)
] | "| " + (map(tostring) | join(" | ")) + " |")

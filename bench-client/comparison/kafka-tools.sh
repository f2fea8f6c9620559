# shellcheck shell=bash disable=SC2154,SC2034 # Shares the variables of ../kafka.
# Loading a broker with Kafka's ProducerPerformance and ConsumerPerformance.
#
# Each load has one topic and one group of its name, so a consumer reads what has come since the last.

declare -A partitions=([plain]=16 [keyed]=1000 [foreign-0]=16)
# Records a second in the latest warm-up, by which the count for a run is chosen.
stock_rate=''

# start_tools [CLASS]
start_tools() {
    mkdir "$scratch/tools"
    mkfifo "$scratch/tools/"{commands,output}
    # The heap is that of kafka-producer-perf-test.sh and kafka-consumer-perf-test.sh.
    launch tools "$load_cores" ready java "${kafka_flags[@]:3}" -Xmx512M "${kafka_logging[@]}" \
        -cp "$kafka_classpath" "$root/bench-client/comparison/${1:-KafkaTools}.java" \
        "$scratch/tools/"{commands,output}
}

# tool WORD...: runs a command of KafkaTools.java under `meter`, if that is set. Its output is in `said`.
tool() {
    # shellcheck disable=SC2016 # The inner shell expands these.
    taskset -c "$load_cores" "${meter[@]}" timeout --foreground $((300 + 10 * duration)) \
        sh -c 'printf "%s\n" "$@" >"$0/commands" && exec cat "$0/output" >"$0/said"' "$scratch/tools" "$@" \
        >"$scratch/cost.json" || die "Kafka's tools did not finish \"$*\"; see $results/logs"
    said=$(<"$scratch/tools/said")
    printf '%s\n' "> $*" "$said" >>"$results/logs/tools-output.log"
    [[ $said == *done ]] || die "Kafka's tools failed at \"$*\"; see $results/logs/tools.log"
}

# on_topic create|count BROKER LOAD: sets `stored` to the records in the topic.
on_topic() {
    local meter=()
    tool "$1" "$(kafka_address "$2")" "$3" "${partitions[$3]}"
    stored=${said%%$'\n'*}
}

# produce BROKER LOAD COUNT: sets `speed` to the records a second, and `carried` to those a request.
produce() {
    local keys=()
    [[ $2 != keyed ]] || keys=(--key-distribution random --record-key-range 1000000)
    tool produce --bootstrap-server "$(kafka_address "$1")" --topic "$2" --num-records "$3" \
        --record-size 1024 --throughput -1 --print-metrics "${keys[@]}"
    speed=$(awk -v count="$3" '/ 99.9th/ && $1 == count { printf "%d", $4 + 1 }' <<<"$said")
    [[ -n $speed ]] || die "${labels[$1]} did not acknowledge all $3 records; see $results/logs"
    carried=$(awk '/^producer-metrics:records-per-request-avg:/ { print $NF }' <<<"$said")
}

# consume BROKER LOAD COUNT [OPTION...]: likewise.
consume() {
    tool consume --bootstrap-server "$(kafka_address "$1")" --topic "$2" --group "$2" --num-records "$3" \
        --print-metrics "${@:4}"
    # The last column leaves out the time that joining the group took.
    speed=$(awk -F', ' -v count="$3" 'NF == 10 && $5 == count { printf "%d", $10 + 1 }' <<<"$said")
    [[ -n $speed ]] || die "${labels[$1]} did not deliver exactly $3 records; see $results/logs"
    carried=$(awk -v count="$3" '/^consumer-fetch-manager-metrics:fetch-total:/ { print count / $NF }' <<<"$said")
}

# record_tool SCENARIO ROUND produce|consume BROKER LOAD COUNT: a measured run, in the generator's form.
record_tool() {
    local name=$1.$4.$2 meter=("$generator" bench cost --broker-pid "${pids[$4]}" --settle "${settle}s" --)
    printf '%5d s  %-44s' "$SECONDS" "$name" >&2
    level_the_field
    "${@:3}"
    jq --arg scenario "$1" --arg name "${labels[$4]}" --argjson count "$6" --argjson speed "$speed" \
        --argjson carried "$carried" --arg flow "$([[ $3 == produce ]] && echo sent || echo consumed)" '{
            options: {scenario: $scenario, "label": $name},
            ($flow): {messages_in_whole_run: $count, messages_per_second: $speed,
                traffic: {messages: $count, requests: ($count / $carried | round)}},
            broker: .
        }' "$scratch/cost.json" >"$results/$name.json"
    jq -r --argjson count "$6" --arg speed "$speed" \
        '"\($count / ([.cpu_seconds, 0.01] | max) | round) per CPU-second, \($speed) per second"' \
        "$scratch/cost.json" >&2
}

# first_use BROKER LOAD: makes the topic and the group, so that no run pays for that.
first_use() {
    local count=$((10 * partitions[$2]))
    on_topic create "$1" "$2"
    produce "$1" "$2" "$count"
    consume "$1" "$2" "$count"
}

# warm_up_step BROKER LOAD: about 2 s of sends, which are read back; sets `step_records`. The
# fetches are small, because a JVM compiles only what it runs often.
warm_up_step() {
    step_records=$((2 * ${stock_rate:-5000}))
    produce "$1" "$2" "$step_records"
    stock_rate=$speed
    consume "$1" "$2" "$step_records" --fetch-size 32768
}

# Loads Kafka, with its compilers on the load's cores, until two steps in a row have not beaten the
# best by 3% and have left the compilers idle for 90% of the time.
# warm_up_with_tools LOAD
warm_up_with_tools() {
    local deadline steady=0 best=0 began used compiled cost
    thaw kafka
    first_use kafka "$1"
    move_compilers kafka
    printf '%5d s  %-44s' "$SECONDS" "$1.kafka, warming up" >&2
    stock_rate='' deadline=$((SECONDS + warm_seconds))
    while [[ -z $stock_rate ]] || ((steady < 2 && SECONDS < deadline)); do
        began=$SECONDS used=$(cpu_millis kafka) compiled=$(compiler_millis kafka)
        warm_up_step kafka "$1"
        compiled=$(($(compiler_millis kafka) - compiled))
        used=$(($(cpu_millis kafka) - used - compiled))
        cost=$((1000 * step_records / (used > 0 ? used : 1)))
        printf '%s ' "$cost" >&2
        echo "$1.kafka: $cost per CPU-second, $compiled ms of compiling" >>"$results/logs/warm-up.log"
        steady=$((cost * 100 > best * 103 || compiled > 100 * (SECONDS - began) ? 0 : steady + 1))
        best=$((cost > best ? cost : best))
    done
    echo >&2
    ((steady >= 2)) || note "0-cold-$1" "Warning: Kafka had not finished warming up for $1."
    wait_until_quiet kafka
    freeze kafka
    taskset -apc "$broker_cores" "${pids[kafka]}" >/dev/null
}

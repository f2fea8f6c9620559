# shellcheck shell=bash disable=SC2154,SC2034 # Shares the variables of ../compare.
# The scenarios in which brokers are compared.
#
# A JVM is started once for each flush mode, and warmed up for each scenario. ringmq and the floor
# need no warm-up, and start afresh for each run.

# compiler_threads BROKER: their folders in /proc.
compiler_threads() {
    grep -ls '^C[12] Compiler' "/proc/${pids[$1]}"/task/*/comm | sed 's|/comm$||' || true
}

# compiler_millis BROKER
compiler_millis() {
    compiler_threads "$1" | sed 's|$|/stat|' | { xargs -r cat 2>/dev/null || true; } | sum_millis
}

# move_compilers BROKER: to the load's cores.
move_compilers() {
    local thread
    for thread in $(compiler_threads "$1"); do
        taskset -pc "$load_cores" "${thread##*/}" >/dev/null || true
    done
}

# On one core a JVM compiles for a long time, and is many times slower until it has finished. So its
# compilers may use the load's cores for now. It is loaded in rounds, until several in a row have
# not beaten the best by 3% and have left the compilers idle for 90% of the time.
# warm_up SCENARIO BROKER [OPTION...]
warm_up() {
    local name=$1$suffix.$2 best=0 steady=0 needed=2 rounds=$warm_rounds round speed compiled
    among "$2" "${warmed[@]}" || needed=4 rounds=$first_rounds
    warmed+=("$2")
    rm -f "$results/0-cold-$name.note"
    thaw "$2"
    move_compilers "$2"
    printf '%5d s  %-44s' "$SECONDS" "$name, warming up" >&2
    for ((round = 1; steady < needed && round <= rounds && $(free_gigabytes) > 25; round++)); do
        choose_load "$1" "$2"
        compiled=$(compiler_millis "$2")
        if ! bench "$2" "${load[@]}" --broker-pid "${pids[$2]}" --warm-up 0s --settle 0s \
            "${@:3}" "${extra[@]}" >"$scratch/warm-up.json"; then
            echo "$name.warm-up" >>"$scratch/failures"
            break
        fi
        speed=$(jq '.broker.messages_per_cpu_second // 0 | round' "$scratch/warm-up.json")
        compiled=$(($(compiler_millis "$2") - compiled))
        printf '%s ' "$speed" >&2
        echo "$name: $speed per CPU-second, $compiled ms of compiling" >>"$results/logs/warm-up.log"
        steady=$((speed * 100 > best * 103 || compiled > 100 * duration ? 0 : steady + 1))
        best=$((speed > best ? speed : best))
        jq '[.sent, .consumed | values.messages_per_second] | min | floor' "$scratch/warm-up.json" \
            >>"$scratch/$name.rates"
    done
    echo >&2
    ((steady >= needed)) ||
        note "0-cold-$name" "Warning: ${labels[$2]} had not finished warming up for $1$suffix."
    # The median of the last three rounds.
    [[ $# -gt 2 || ! -f $scratch/$name.rates ]] || tail -n 3 "$scratch/$name.rates" | sort -n |
        awk '{ rate[NR] = $1 } END { print rate[int((NR + 1) / 2)] }' >"$results/$name.top"
    wait_until_quiet "$2"
    freeze "$2"
    taskset -apc "$broker_cores" "${pids[$2]}" >/dev/null
}

# Half of the slower peer's top rate with consumers. It is kept, so that later runs use the same.
latency_rate() {
    local kept=$results/$1$suffix.rate tops=("$results/$1$suffix".*.top)
    if [[ ! -f $kept ]]; then
        ((${#tops[@]})) || die "$1 takes its rate from a peer; add one, or name its --results"
        sort -n "${tops[@]}" | awk 'NR == 1 { print int($1 / 2) + 1 }' >"$kept"
    fi
    cat "$kept"
}

# take_turn SCENARIO BROKER RUN FLUSH-MODE [OPTION...]
take_turn() {
    if is_jvm "$2"; then thaw "$2"; else start "$2" "$4"; fi
    choose_load "$1" "$2"
    # The peers met their queues in the warm-up.
    [[ $1 != queues ]] || is_jvm "$2" || bench "$2" "${load[@]}" --duration 100ms >/dev/null
    [[ $1 != stock* ]] || choose_client "$1"
    level_the_field
    record "$1" "$2" "$3" "${load[@]}" "${@:5}"
    if is_jvm "$2"; then
        [[ $2 != kafka ]] || wait_until_quiet "$2"
        freeze "$2"
    else
        stop "$2"
    fi
}

# compare_brokers FLUSH-MODE SCENARIO...: those of the scenarios that were asked for.
compare_brokers() {
    local scenario broker run turn rate contenders warmed=() kafka_runs=0 stock_runs=0
    for scenario in "${@:2}"; do
        among "$scenario" "${scenarios[@]}" || continue
        read -ra contenders <<<"${entrants[$scenario]}"
        for broker in "${contenders[@]}"; do
            rm -f "$results/$scenario$suffix.$broker".*.json
            is_jvm "$broker" || continue
            [[ -n ${pids[$broker]-} ]] || start "$broker" "$1"
            warm_up "$scenario" "$broker"
        done
        if [[ $scenario == cross-check ]]; then
            cross_check "${contenders[@]}"
            continue
        fi
        rate=()
        if [[ $scenario == latency* ]] && ((${#contenders[@]})); then
            rate=(--rate "$(latency_rate "$scenario")")
            # A paced load takes other paths through a JVM, and p99.9 needs thousands of samples.
            for broker in "${contenders[@]}"; do
                ! is_jvm "$broker" || warm_up "$scenario" "$broker" "${rate[@]}"
            done
            rate+=(--duration "$((8000 / rate[1] > 2 * duration ? 8000 / rate[1] + 1 : 2 * duration))s")
        fi
        for ((run = 1; run <= runs; run++)); do
            for turn in "${!contenders[@]}"; do
                broker=${contenders[(turn + run) % ${#contenders[@]}]}
                take_turn "$scenario" "$broker" "$run" "$1" "${rate[@]}"
            done
        done
        # RocketMQ stays busy for many minutes after them, which would count in later scenarios.
        if [[ $scenario == transactions ]]; then
            stop rocketmq
            read -ra warmed <<<"${warmed[*]/rocketmq/}"
        fi
    done
    stop_all
}

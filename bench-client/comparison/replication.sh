# shellcheck shell=bash disable=SC2154,SC2034 # Shares the variables of ../compare.
# The scenarios with replicas.

workloads=(single batch)

# The JVMs' throughput comes last, so that they can warm up for all the time that is left.
measure_replication() {
    local broker all_cores=$broker_cores,$load_cores master jvms=() left
    if among sync-cost "${scenarios[@]}" && among ringmq "${brokers[@]}"; then measure_sync_cost; fi
    for broker in "${brokers[@]}"; do
        if among failover "${scenarios[@]}"; then measure_failover "$broker"; fi
        among replicated "${scenarios[@]}" || continue
        if is_jvm "$broker"; then jvms+=("$broker"); else measure_replicated "$broker"; fi
    done
    left=${#jvms[@]}
    for broker in "${jvms[@]}"; do
        measure_replicated "$broker" $((SECONDS + (60 * minutes - SECONDS) / left--))
    done
}

# choose_workload WORKLOAD: sets `load`.
choose_workload() {
    load=(--prefix "$1" --producers "$clients" --queues $((16 * clients)) --timeout 30s --settle 5s)
    case $1 in
    single) load+=(--producers $((4 * clients)) --in-flight 64) ;;
    batch) load+=(--batch 100 --in-flight 8) ;;
    paced) load+=(--rate 1000) ;;
    esac
}

# The same sends in flight, on more connections: Kafka takes one request of a connection at a time,
# and would hold each for a whole round of replication. Its three brokers all lead partitions, so
# each producer has three connections there.
# choose_group_workload WORKLOAD BROKER
choose_group_workload() {
    local each=1
    [[ $2 != kafka ]] || each=3
    choose_workload "$1"
    case $1 in
    single) load+=(--producers $(((16 * clients + each - 1) / each)) --in-flight 16) ;;
    batch) load+=(--producers $(((8 * clients + each - 1) / each)) --in-flight 1) ;;
    esac
}

measure_sync_cost() {
    local run workload flush layout layouts=(alone with-slave) began=$SECONDS
    rm -f "$results"/sync-cost-*.json "$results/6-sync-cost.note"
    for ((run = 1; run <= sync_cost_runs; run++)); do
        # A slow disk must not leave the other scenarios without time.
        if ((run > 1 && began + (SECONDS - began) * run / (run - 1) > 16 * minutes)); then
            note 6-sync-cost "--minutes left sync-cost time for $((run - 1)) of $sync_cost_runs runs."
            break
        fi
        for workload in "${workloads[@]}" paced; do
            flush=ASYNC_FLUSH
            [[ $workload != paced ]] || flush=SYNC_FLUSH
            for layout in "${layouts[@]}"; do
                choose_workload "$workload"
                if [[ $layout == alone ]]; then
                    start ringmq "$flush"
                elif ! start_with_slave "$flush"; then
                    echo "sync-cost-$workload-$layout.ringmq.$run" >>"$scratch/failures"
                    stop ringmq
                    continue
                fi
                level_the_field
                record "sync-cost-$workload-$layout" ringmq "$run" "${load[@]}"
                stop ringmq
            done
        done
        layouts=("${layouts[1]}" "${layouts[0]}")
    done
}

# start_with_slave FLUSH-MODE: the master has its cores to itself, and the slave shares the load's.
start_with_slave() {
    local home=$scratch/ringmq master_address slave_address
    master_address=$(address ringmq 0 ringmq) slave_address=$(address ringmq 1 ringmq)
    start ringmq "$1" brokerRole=SYNC_MASTER
    grep -v '^\(listenPort\|storePathRootDir\|brokerRole\)=' "$home/broker.conf" >"$home/slave.conf"
    cat >>"$home/slave.conf" <<EOF
brokerRole=SLAVE
brokerId=1
listenPort=${slave_address##*:}
httpListenAddress=$(address ringmq 1 http)
haMasterAddress=127.0.0.1:$((${master_address##*:} + 1))
storePathRootDir=$home/slave
EOF
    spawn ringmq-slave "$load_cores" "$ringmq" broker -c "$home/slave.conf"
    load+=(--replica-pids "${pids[ringmq-slave]}")
    probe ringmq --in-sync 2 --timeout 20s >/dev/null
}

# pin_group BROKER: the replicas share the brokers' cores, and controllers and compilers the load's.
pin_group() {
    local member
    taskset -apc "$load_cores" "${pids[$1-controller-0]}" >/dev/null || true
    for member in "${members[@]}"; do
        taskset -apc "$broker_cores" "${pids[$1-$member]}" >/dev/null || true
        move_compilers "$1-$member"
    done
}

# warm_up_group BROKER SECONDS: for at least 20, and at most 300. Batches are short, for the disk's sake.
warm_up_group() {
    local workload total=$(($2 < 20 ? 20 : $2 > 300 ? 300 : $2)) seconds
    pin_group "$1"
    seconds=$((total < 80 ? total / 4 : 20))
    for workload in batch single; do
        printf '%5d s  %s\n' "$SECONDS" "replicated-$workload.$1, warming up for $seconds s" >&2
        choose_group_workload "$workload" "$1"
        bench "$1" "${load[@]}" "${extra[@]}" --warm-up 0s --duration "${seconds}s" \
            >"$results/logs/warm-up-$workload.$1.json" ||
            echo "replicated-$workload.$1.warm-up" >>"$scratch/failures"
        seconds=$((total - seconds))
    done
    note "5-warm-up.$1" "${labels[$1]}'s three replicas were warmed up for $total s."
}

# Freezing a group would make it fail over, so the brokers cannot take turns.
# measure_replicated BROKER [DEADLINE]: the deadline is for a JVM, by SECONDS.
measure_replicated() {
    local run workload settle=5s min_in_sync=2
    rm -f "$results"/replicated-*".$1".*.json
    start_group "$1"
    if ! find_master "$1"; then
        stop "$1"
        return
    elif is_jvm "$1"; then
        warm_up_group "$1" $(($2 - SECONDS - 10 - runs * ${#workloads[@]} * (duration + 6)))
        # It is never quiet while it compiles.
        settle=1500ms
    fi
    for ((run = 1; run <= runs; run++)); do
        for workload in "${workloads[@]}"; do
            find_master "$1" || break 2
            choose_group_workload "$workload" "$1"
            level_the_field
            record "replicated-$workload" "$1" "$run" "${load[@]}" --settle "$settle" \
                --broker-pid "${pids[$1-$master]}" --replica-pids \
                "${pids[$1-$(((master + 1) % 3))]},${pids[$1-$(((master + 2) % 3))]}"
        done
    done
    stop "$1"
}

# A new group, which may use every CPU, and has no load but the probe.
measure_failover() {
    local signal trial last='' broker_cores=$all_cores load_cores=$all_cores
    local rocketmq_flags=("${rocketmq_flags[@]}" "${idle_flags[@]}")
    local kafka_flags=("${kafka_flags[@]}" "${idle_flags[@]}")
    rm -f "$results"/failover-*".$1".*.json
    [[ $1 != rocketmq ]] || note 7-failover "RocketMQ fails over with minInSyncReplicas=$min_in_sync."
    for signal in STOP KILL; do
        for ((trial = 1; trial <= trials; trial++)); do
            # RocketMQ's other slave often stays with the old master, so each trial has a new group.
            if [[ -z $last || $1 == rocketmq ]]; then
                start_group "$1"
            elif [[ $last == STOP ]]; then
                thaw "$1-$master"
            else
                spawn_replica "$1" "$master"
            fi
            find_master "$1" || break 2
            if [[ $1 == rocketmq ]]; then await_copied_topic || break 2; fi
            fail_over "$1" "$signal" "$trial"
            last=$signal
        done
    done
    stop "$1"
}

# RocketMQ's slaves copy topics every few seconds, and not with the log.
await_copied_topic() {
    local member deadline=$((SECONDS + 60))
    for member in "${members[@]}"; do
        until grep -qs ringmq-probe "$scratch/rocketmq/$member/store/config/topics.json"; do
            ((SECONDS < deadline)) || { echo topic-copy.rocketmq >>"$scratch/failures" && return 1; }
            sleep 0.2
        done
    done
}

# fail_over BROKER SIGNAL TRIAL: signals the master, and records when another has taken a send.
fail_over() {
    local name=failover-$2.$1.$3 victim=${pids[$1-$master]} failed began answer
    failed=$(address "$1" "$master" "$1")
    # The fault must not always come at the same point between two heartbeats.
    sleep "$((RANDOM % 2)).$((RANDOM % 10))"
    printf '%5d s  %-44s' "$SECONDS" "$name" >&2
    # Otherwise the shell announces the death.
    [[ $2 != KILL ]] || disown "$victim"
    began=$EPOCHREALTIME
    kill "-$2" "$victim"
    [[ $2 != KILL ]] || unset "pids[$1-$master]"
    if answer=$(probe "$1" --timeout 60s) && [[ $answer != *\""$failed"\"* ]]; then
        jq --arg name "${labels[$1]}" --arg signal "$2" --argjson began "$began" \
            '{options: {"label": $name, scenario: "failover-\($signal)"}, seconds: (.at - $began)}' \
            <<<"$answer" >"$results/$name.json"
        jq -r '"\(.seconds * 100 | round / 100) s"' "$results/$name.json" >&2
    else
        echo "no other replica took over" >&2
        echo "$name" >>"$scratch/failures"
    fi
}

write_replication_report() {
    local reports=("$results"/{sync-cost,replicated,failover}-*.json)
    ((${#reports[@]})) || return 0
    jq -rs -L "$root/bench-client/comparison" -f "$root/bench-client/comparison/replication.jq" \
        "${reports[@]}" | tee "$results/replication.md"
    printf '\nThe tables: %s\n' "$results/replication.md" >&2
}

# shellcheck shell=bash disable=SC2154,SC2034 # Shares the variables of ../compare.
# The scenarios in which ringmq is measured against itself.

# Small enough for segments to be deleted all through a short run. The calm runs have them too.
small_segments=(mappedFileSizeCommitLog=16MiB cleanResourceInterval=500)

# measure_own SCENARIO...: those of them that were asked for.
measure_own() {
    local scenario run turn disturbed=()
    among ringmq "${brokers[@]}" || return 0
    for scenario in "$@"; do
        among "$scenario" "${scenarios[@]}" || continue
        case $scenario in
        replay | delete) disturbed+=("$scenario") ;;
        *) "measure_$scenario" ;;
        esac
    done
    ((${#disturbed[@]})) || return 0
    disturbed+=(calm)
    for scenario in "${disturbed[@]}"; do rm -f "$results/$scenario$suffix".ringmq.*.json; done
    for ((run = 1; run <= runs; run++)); do
        for turn in "${!disturbed[@]}"; do
            "measure_${disturbed[(turn + run) % ${#disturbed[@]}]}" "$run"
            stop ringmq
        done
    done
}

# paced SCENARIO RUN [OPTION...]
paced() { record "$1" ringmq "$2" --rate "$own_rate" "${@:3}"; }

measure_calm() {
    start ringmq ASYNC_FLUSH "${small_segments[@]}"
    level_the_field
    paced calm "$1"
}

measure_delete() {
    local before after store=$scratch/ringmq/store
    start ringmq ASYNC_FLUSH "${small_segments[@]}" "maxStoreBytes=$((256 * clients))MiB"
    bench ringmq --rate $((150000 * clients)) --batch 100 --duration 1s >/dev/null
    sleep 3
    level_the_field
    before=$(find "$store" -type f -size +8M | sort)
    paced delete "$1"
    note "7-segments" "The calm, replay and delete runs have segments of 16 MiB."
    after=$(find "$store" -type f -size +8M | sort)
    [[ -n $(comm -23 <(echo "$before") <(echo "$after")) ]] ||
        die "no segment was deleted during the run; raise --own-rate or --duration"
}

# A consumer catches up on a backlog that is not in the page cache, as fast as it can. Only its first
# pass is cold, so the backlog has to outlast the run; the report says how much came from the disk.
measure_replay() {
    local start_at=$(($(date +%s) + 10 + 5 * duration)) before reader from_disk delivered
    start ringmq ASYNC_FLUSH "${small_segments[@]}"
    level_the_field
    {
        # It shares the load's cores, and must not be what delays the sends.
        chrt --idle --pid 0 "$BASHPID"
        bench ringmq --prefix cold --backlog $((1000000 * duration)) --batch 32 --in-flight 8 \
            --start-at "$start_at" >"$scratch/reader.json"
    } &
    reader=$!
    sleep 1
    wait_until_quiet ringmq
    evict "$scratch/ringmq/store"
    before=$(read_bytes)
    paced replay "$1" --settle 0s --start-at "$start_at"
    from_disk=$((($(read_bytes) - before) / 1000000))
    wait "$reader" || die "reading the backlog failed"
    delivered=$(jq '.consumed.megabytes_per_second | round' "$scratch/reader.json")
    ((from_disk >= 100)) || echo "replay$suffix.ringmq.$1" >>"$scratch/failures"
    note "7-replay$suffix" "In the last replay$suffix, the consumer got $delivered MB/s, and the broker read" \
        "$from_disk MB from the disk in $((duration + 1)) s, of a backlog of $((1024 * duration)) MB."
}

read_bytes() { awk '/^read_bytes/ { print $2 }' "/proc/${pids[ringmq]}/io"; }

measure_drift() {
    start ringmq ASYNC_FLUSH "maxStoreBytes=$((4 * clients))GiB"
    level_the_field
    paced drift 1 --consumers 1 --duration "${drift_seconds}s" \
        --interval "$((drift_seconds > 120 ? 1000 * drift_seconds / 120 : 1000))ms"
    stop ringmq
}

# Starts the broker, and adds the milliseconds until it has answered a request to `times`.
time_start() {
    local began=${EPOCHREALTIME/./}
    taskset -c "$broker_cores" "$ringmq" broker -c "$scratch/ringmq/broker.conf" \
        >"$results/logs/ringmq.log" 2>&1 &
    pids[ringmq]=$!
    until status &>/dev/null; do
        ((${EPOCHREALTIME/./} - began < 30000000)) || die "ringmq did not start; see $results/logs"
    done
    times+=($(((${EPOCHREALTIME/./} - began) / 1000)))
}

status() { taskset -c "$load_cores" "$ringmq" status --json "127.0.0.1:$((ports[ringmq] + 3))"; }

measure_ready() {
    local run times=() took verdict=met
    for ((run = 1; run <= runs; run++)); do
        mkdir -p "$scratch/ringmq"
        prepare_remoting ringmq ASYNC_FLUSH
        sync -f "$scratch"
        time_start
        stop ringmq
    done
    took=$(median "${times[@]}")
    ((${took%% *} <= 200)) || verdict=MISSED
    note "6-ready$suffix" "ringmq$suffix answers its first request $took ms after it is started on an" \
        "empty store. The target of 200 ms is $verdict."
}

# median NUMBER...: with the range.
median() {
    printf '%s\n' "$@" | sort -n | awk '{ n[NR] = $1 } END { print n[int(NR / 2) + 1] " (" n[1] " to " n[NR] ")" }'
}

# Two threads on two CPUs, the second shared with the load. With one log, a connection's sends either
# all hop or none do, by the thread that took it; the broker's counters tell which.
measure_hop() {
    local tries cost hops parcels stored cores=${broker_cores%%,*},${load_cores%%,*} near=() far=() sizes=()
    local broker_cores=$cores
    for ((tries = 0; ${#near[@]} < runs || ${#far[@]} < runs; tries++)); do
        ((tries < 10 * runs)) || die "connections always go to the same thread"
        # The log's thread is the second, so turning the list round moves the log.
        ((tries % 2)) && cores=${broker_cores#*,},${broker_cores%,*} || cores=$broker_cores
        start ringmq ASYNC_FLUSH "brokerCores=$cores" logCount=1
        cost=$(bench ringmq --broker-pid "${pids[ringmq]}" | jq '1e9 / .broker.messages_per_cpu_second | round')
        read -r hops parcels stored < <(status |
            jq -r '[.hopsBetweenThreads, .parcelsBetweenThreads, .msgPutTotalTodayNow] | @tsv')
        stop ringmq
        if ((hops > stored)); then far+=("$cost") sizes+=($((hops / parcels))); else near+=("$cost"); fi
    done
    note "8-hop$suffix" "With two threads, a single send costs $(median "${near[@]}") ns of CPU if its own" \
        "thread has the log, and $(median "${far[@]}") ns if it hops there and back, in parcels of" \
        "$(median "${sizes[@]}")."
}

# The broker is killed under load, and started with none of its store in the page cache.
measure_recovery() {
    local run goal store=$scratch/ringmq/store stored=0 added load times=() report=()
    start ringmq ASYNC_FLUSH
    for goal in 2 20; do
        times=()
        for ((run = 1; run <= runs; run++)); do
            bench ringmq --batch 100 --in-flight 8 --duration 1h >/dev/null 2>&1 &
            load=$!
            added=0
            until ((added >= 1000000000 && stored + added >= goal * 1000000000)); do
                kill -0 "$load" || die "the load has ended early"
                sleep 0.1
                added=$(status | jq -r .putMessageSizeTotal)
            done
            stored=$((stored + added))
            { kill -KILL "${pids[ringmq]}" && wait "${pids[ringmq]}" "$load"; } 2>/dev/null || true
            evict "$store"
            time_start
        done
        report+=("$(median "${times[@]}") ms with $goal to $((stored / 1000000000 + 1)) GB")
    done
    stop ringmq
    note "9-recovery$suffix" "After kill -9, ringmq$suffix answers again in ${report[0]}, and ${report[1]}."
}

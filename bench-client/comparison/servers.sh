# shellcheck shell=bash disable=SC2154,SC2034 # Shares the variables of ../compare.
# Starting, loading and stopping each broker.

declare -A pids=()
declare -A labels=([ringmq]=ringmq [rocketmq]=RocketMQ [kafka]=Kafka [floor]=floor [epoll]=epoll
    [baseline]=baseline [ringmq-synced]='ringmq synced' [ringmq-kafka]='ringmq as Kafka')
# Only one ringmq runs at a time.
declare -A ports=([ringmq]=$port [rocketmq]=$((port + 10)) [kafka]=$((port + 20)) [floor]=$((port + 25))
    [epoll]=$port [baseline]=$port [ringmq-synced]=$port [ringmq-kafka]=$port)

is_jvm() { among "$1" rocketmq kafka; }
is_ringmq() { among "$1" ringmq ringmq-synced epoll baseline; }
speaks_kafka() { among "$1" kafka ringmq-kafka; }

# kafka_address BROKER
kafka_address() {
    if [[ $1 == kafka ]]; then echo "127.0.0.1:${ports[$1]}"; else echo "127.0.0.1:$((ports[$1] + 7))"; fi
}

# The flags of RocketMQ's runbroker.sh, with 2 GiB of heap in place of 8.
rocketmq_flags=(-server -Xms2g -Xmx2g -XX:+UseG1GC -XX:G1HeapRegionSize=16m
    -XX:G1ReservePercent=25 -XX:InitiatingHeapOccupancyPercent=30 -XX:SoftRefLRUPolicyMSPerMB=0
    -XX:-OmitStackTraceInFastThrow -XX:+AlwaysPreTouch -XX:MaxDirectMemorySize=15g
    -XX:-UseLargePages)
# The flags of kafka-server-start.sh and kafka-run-class.sh.
kafka_flags=(-server -Xms1G -Xmx1G -XX:+UseG1GC -XX:MaxGCPauseMillis=20
    -XX:InitiatingHeapOccupancyPercent=35 -XX:+ExplicitGCInvokesConcurrent -XX:MaxInlineLevel=15
    -Djava.awt.headless=true)
kafka_logging=(-Dorg.slf4j.simpleLogger.defaultLogLevel=warn
    -Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info)

# Prints the path of a release build.
build_ringmq() {
    cargo build --release --locked --manifest-path "$root/Cargo.toml" --bin ringmq \
        --message-format json-render-diagnostics | jq -r '.executable // empty'
}

resolve_peers() {
    local here=$root/bench-client/comparison
    among rocketmq "${brokers[@]}" || among kafka "${brokers[@]}" ||
        [[ ${scenarios[*]} =~ cross-check|stock ]] || return 0
    hash java javac mvn || die "the peers need a JDK and Maven"
    if among rocketmq "${brokers[@]}" || [[ ${scenarios[*]} =~ cross-check|stock ]]; then
        rocketmq_classpath=$("$root/tests/interop/rocketmq-classpath")
        # The first entry is the interop suite's own, and turns replication off.
        ! $replicating || rocketmq_classpath=${rocketmq_classpath#*:}
    fi
    if among kafka "${brokers[@]}"; then
        [[ $here/target/classpath -nt $here/pom.xml ]] || mvn -B -q -f "$here/pom.xml" compile >&2
        kafka_classpath=$(<"$here/target/classpath")
    fi
}

describe_peers() {
    local java layout='broker and controller in one'
    among rocketmq "${brokers[@]}" || among kafka "${brokers[@]}" || return 0
    java=$(java --version | sed -n 1p)
    ! $replicating || layout='controllers apart'
    if among rocketmq "${brokers[@]}"; then
        [[ $rocketmq_classpath =~ rocketmq-broker-([0-9.]+)\.jar ]] || die "Maven found no RocketMQ"
        note 3-rocketmq "RocketMQ ${BASH_REMATCH[1]} on $java, with a 2 GiB heap, which" \
            "its start script has touched in advance."
    fi
    if among kafka "${brokers[@]}"; then
        [[ $kafka_classpath =~ kafka_2\.13-([0-9.]+)\.jar ]] || die "Maven found no Kafka"
        note 4-kafka "Kafka ${BASH_REMATCH[1]} (KRaft, $layout) on $java, with a 1 GiB heap."
    fi
}

# launch NAME CPUS PHRASE COMMAND...: returns once the server has printed the phrase.
launch() {
    spawn "$1" "$2" "${@:4}"
    await "$1" "$3"
}

# spawn NAME CPUS COMMAND...: the log of a previous start is kept apart.
spawn() {
    local log=$results/logs/$1.log
    [[ ! -f $log ]] || cat "$log" >>"$log.earlier"
    : >"$log"
    taskset -c "$2" "${@:3}" >>"$log" 2>&1 &
    pids[$1]=$!
}

# await NAME PHRASE
await() {
    local log=$results/logs/$1.log deadline=$((SECONDS + 600))
    until grep -q "$2" "$log"; do
        if ! kill -0 "${pids[$1]}" 2>/dev/null || ((SECONDS > deadline)); then
            tail -n 20 "$log" >&2
            die "$1 did not start; see $log"
        fi
        sleep 0.05
    done
}

# Nothing is kept of a store, so its server needs no orderly shutdown.
stop() {
    local name
    for name in "${!pids[@]}"; do
        [[ $name == "$1" || $name == "$1"-* ]] || continue
        { kill -KILL "${pids[$name]}" && wait "${pids[$name]}"; } 2>/dev/null || true
        unset "pids[$name]"
    done
    rm -rf "${scratch:?}/$1"
}

stop_all() {
    local broker
    for broker in "${!labels[@]}"; do stop "$broker"; done
}

# A JVM waits for its turn frozen, so that it stays warm and takes no time from the others.
freeze() { kill -STOP "${pids[$1]}"; }
thaw() { kill -CONT "${pids[$1]}"; }

# start BROKER FLUSH-MODE [SETTING...]
start() {
    mkdir -p "$scratch/$1"
    "start_$1" "${@:2}"
}

# ringmq and RocketMQ read the same settings, which are their defaults but for larger pulls being
# allowed, queued requests not being refused, and a frozen broker not being given up. No measured
# request goes to the name server.
prepare_remoting() {
    local home=$scratch/$1 broker_port=$((ports[$1] + 3))
    cat >"$home/namesrv.conf" <<EOF
bindAddress=127.0.0.1
listenPort=${ports[$1]}
kvConfigPath=$home/kvConfig.json
brokerChannelExpiredTime=86400000
serverChannelMaxIdleTimeSeconds=0
EOF
    cat >"$home/broker.conf" <<EOF
brokerName=compare
bindAddress=127.0.0.1
brokerIP1=127.0.0.1
listenPort=$broker_port
namesrvAddr=127.0.0.1:${ports[$1]}
storePathRootDir=$home/store
flushDiskType=$2
maxTransferCountOnMessageInMemory=512
maxTransferBytesOnMessageInMemory=1048576
clientChannelMaxIdleTimeSeconds=86400
waitTimeMillsInSendQueue=60000
waitTimeMillsInTransactionQueue=60000
waitTimeMillsInAckQueue=60000
$(printf '%s\n' "${@:3}")
EOF
    launch "$1-namesrv" "$load_cores" 'boot success' "$ringmq" namesrv -c "$home/namesrv.conf"
}

# start_build NAME BINARY FLUSH-MODE [SETTING...]
start_build() {
    prepare_remoting "$1" "${@:3}"
    launch "$1" "$broker_cores" 'boot success' "$2" broker -c "$scratch/$1/broker.conf"
}

start_ringmq() { start_build ringmq "$ringmq" "$@"; }
start_ringmq-synced() { start_build ringmq-synced "$ringmq" SYNC_FLUSH; }
start_ringmq-kafka() {
    start_build ringmq-kafka "$ringmq" "$@" "kafkaListenPort=$(kafka_address ringmq-kafka | cut -d: -f2)"
}
start_epoll() { start_build epoll "$ringmq" "$@" ioBackend=epoll; }
start_baseline() { start_build baseline "$baseline" "$@"; }

start_floor() {
    local sync=()
    [[ $1 == ASYNC_FLUSH ]] || sync=(--sync)
    launch floor "$broker_cores" 'listens on' \
        "$generator" bench floor "$scratch/floor" --listen "127.0.0.1:${ports[floor]}" "${sync[@]}"
}

start_rocketmq() {
    local home=$scratch/rocketmq
    prepare_remoting rocketmq "$@"
    launch rocketmq "$broker_cores" 'boot success' env "ROCKETMQ_HOME=$home" \
        java "@$root/tests/interop/rocketmq/jvm.options" "-Duser.home=$home" "${rocketmq_flags[@]}" \
        -cp "$rocketmq_classpath" org.apache.rocketmq.broker.BrokerStartup \
        -c "$home/broker.conf" -n "127.0.0.1:${ports[rocketmq]}"
}

start_kafka() {
    local home=$scratch/kafka client=127.0.0.1:${ports[kafka]} control=127.0.0.1:$((ports[kafka] + 1))
    # One node, which may be frozen for long, and gives back the space of a deleted topic at once.
    # A new group starts without a wait, as the idle time would count as Kafka's cost.
    cat >"$home/server.properties" <<EOF
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://$client,CONTROLLER://$control
advertised.listeners=PLAINTEXT://$client,CONTROLLER://$control
controller.listener.names=CONTROLLER
controller.quorum.voters=1@$control
log.dirs=$home/store
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
group.initial.rebalance.delay.ms=0
broker.session.timeout.ms=86400000
log.segment.delete.delay.ms=100
log.initial.task.delay.ms=100
$(printf '%s\n' "${@:2}")
EOF
    java -cp "$kafka_classpath" kafka.tools.StorageTool format -c "$home/server.properties" \
        -t cmluZ21xLWNvbXBhcmlzbw >"$results/logs/kafka-format.log" 2>&1 ||
        die "cannot format Kafka's store; see $results/logs/kafka-format.log"
    launch kafka "$broker_cores" 'Kafka Server started' java "${kafka_flags[@]}" "${kafka_logging[@]}" \
        -cp "$kafka_classpath" kafka.Kafka "$home/server.properties"
    [[ $1 == SYNC_FLUSH ]] || return 0
    # Synced, it takes too few messages ever to warm up.
    warm_up unsynced kafka
    make_kafka_sync
}

make_kafka_sync() {
    thaw kafka
    java -cp "$kafka_classpath" org.apache.kafka.tools.ConfigCommand --bootstrap-server "$(kafka_address kafka)" \
        --alter --entity-type brokers --entity-name 1 --add-config log.flush.interval.messages=1 \
        >"$results/logs/kafka-sync.log" 2>&1 || die "cannot make Kafka sync; see $results/logs"
}

# bench BROKER OPTION...: prints the report. Of an option that is given twice, the last counts.
bench() {
    local target=(-n "127.0.0.1:${ports[$1]}")
    ! speaks_kafka "$1" || target=(--kafka "$(kafka_address "$1")")
    # The pipe on standard error keeps the progress line from overwriting ours.
    taskset -c "$load_cores" "$generator" bench "${target[@]}" --label "${labels[$1]}" --json \
        --warm-up "$warm_up" --duration "${duration}s" --timeout 180s --settle "${settle}s" \
        "${@:2}" 2> >(cat >&2)
}

# record SCENARIO BROKER RUN OPTION...: a measured run. One that fails does not stop the others.
record() {
    local name=$1$suffix.$2.$3
    printf '%5d s  %-43s ' "$SECONDS" "$name" >&2
    bench "$2" --scenario "$1$suffix" ${pids[$2]:+--broker-pid "${pids[$2]}"} "${@:4}" "${extra[@]}" \
        >"$results/$name.json" || echo "$name" >>"$scratch/failures"
    if [[ ! -s $results/$name.json ]]; then
        rm "$results/$name.json"
        return
    fi
    jq -r '"\(.broker.messages_per_cpu_second // 0 | round) per CPU-second\(
        if .options.replica_pids[0] then " of the master" else "" end), \(
        (.sent // .consumed).messages_per_second | round) per second"' "$results/$name.json" >&2
}

# Adds up the CPU time in lines of /proc/PID/stat.
sum_millis() {
    sed 's/.*) //' |
        awk -v hertz="$(getconf CLK_TCK)" '{ sum += $12 + $13 } END { printf "%d\n", sum * 1000 / hertz }'
}

# cpu_millis BROKER
cpu_millis() { sum_millis <"/proc/${pids[$1]}/stat"; }

# wait_until_quiet BROKER: by the generator's rule, for up to --settle.
wait_until_quiet() {
    local before tries
    for ((tries = 0; 6 * tries < 10 * settle; tries++)); do
        before=$(cpu_millis "$1")
        sleep 0.6
        (($(cpu_millis "$1") - before > 45)) || break
    done
}

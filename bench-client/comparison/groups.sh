# shellcheck shell=bash disable=SC2154,SC2034 # Shares the variables of ../compare.
# Starting a group of three replicas with its controllers, for each broker.
#
# Member N of a group has its ports 100 * N above the broker's. Its replica is called BROKER-N, and
# its controller BROKER-controller-N.

members=(0 1 2)
# Above a member's lowest port. Kafka's clients come to the lowest, where the others' name server is.
declare -A offsets=([namesrv]=0 [ringmq]=3 [rocketmq]=3 [kafka]=0 [controller]=5 [http]=6)
declare -A ready=([ringmq]='boot success' [rocketmq]='ControllerManager boot success'
    [kafka]='Kafka Server started')

# address BROKER MEMBER PURPOSE
address() { echo "127.0.0.1:$((ports[$1] + 100 * $2 + offsets[$3]))"; }

# has_controller BROKER MEMBER: no controller fails here, and a JVM takes long to start.
has_controller() { (($2 == 0)) || ! is_jvm "$1"; }

# addresses BROKER PURPOSE SEPARATOR [PREFIX]: of all members that have one. A % in the prefix is the member.
addresses() {
    local member prefix=${4-}
    for member in "${members[@]}"; do
        [[ $2 == "$1" ]] || has_controller "$1" "$member" || continue
        echo "${prefix//%/$member}$(address "$1" "$member" "$2")"
    done | paste -sd "$3"
}

# RocketMQ's replication listens on every interface, and its controller guesses its own address.
# isolate ARGUMENT...: runs this script again, in a network that has only loopback.
isolate() {
    local user=()
    if [[ -n ${COMPARE_IS_ISOLATED-} ]]; then
        ip link set lo up
        return
    fi
    hash ip unshare || die "replication needs iproute2 and util-linux"
    ((EUID == 0)) || user=(--map-current-user --keep-caps)
    unshare --net "${user[@]}" true || die "replication needs root, or user namespaces"
    COMPARE_IS_ISOLATED=1 exec unshare --net "${user[@]}" \
        "$root/bench-client/compare" --ringmq "$ringmq" "$@"
}

# start_group BROKER: an empty one, in place of any that runs.
start_group() {
    local member
    stop "$1"
    for member in "${members[@]}"; do
        mkdir -p "$scratch/$1/$member"
        "configure_$1" "$member" "$scratch/$1/$member"
        ! has_controller "$1" "$member" || "spawn_${1}_controller" "$member" "$scratch/$1/$member"
    done
    for member in "${members[@]}"; do
        ! has_controller "$1" "$member" || await "$1-controller-$member" "${ready[$1]}"
    done
    for member in "${members[@]}"; do spawn_replica "$1" "$member"; done
}

# spawn_replica BROKER MEMBER
spawn_replica() { "spawn_$1_replica" "$2" "$scratch/$1/$2"; }

# probe BROKER OPTION...: it asks nothing of the address in `failed`.
probe() {
    local target=(-n "127.0.0.1:${ports[$1]}")
    # Kafka's brokers give out the routes themselves, and a frozen one would keep the probe waiting.
    [[ $1 != kafka ]] ||
        target=(--kafka "$(addresses kafka kafka '\n' | grep -vx "${failed-}" | paste -sd,)")
    taskset -c "$load_cores" "$generator" bench probe "${target[@]}" "${@:2}"
}

# find_master BROKER: waits until all three are in sync, and sets `master` to the member that leads.
find_master() {
    local found
    found=$(probe "$1" --in-sync 3 --timeout 2m | jq -r .master) || {
        echo "compare: $1 has no three replicas in sync; see $results/logs" >&2
        echo "three-in-sync.$1" >>"$scratch/failures"
        return 1
    }
    master=$(((${found##*:} - ports[$1]) / 100))
}

# ringmq and RocketMQ have these settings in common.
# configure_remoting BROKER MEMBER HOME
configure_remoting() {
    local namesrv broker
    namesrv=$(address "$1" "$2" namesrv) broker=$(address "$1" "$2" "$1")
    cat >"$3/namesrv.conf" <<EOF
bindAddress=127.0.0.1
listenPort=${namesrv##*:}
kvConfigPath=$3/kvConfig.json
enableControllerInNamesrv=true
controllerDLegerGroup=compare
controllerDLegerPeers=$(addresses "$1" controller ';' n%-)
controllerDLegerSelfId=n$2
controllerStorePath=$3/controller
EOF
    cat >"$3/broker.conf" <<EOF
brokerName=compare
brokerId=-1
brokerRole=SLAVE
bindAddress=127.0.0.1
brokerIP1=127.0.0.1
brokerIP2=127.0.0.1
listenPort=${broker##*:}
haListenPort=$((${broker##*:} + 1))
namesrvAddr=$(addresses "$1" namesrv ';')
storePathRootDir=$3/store
enableControllerMode=true
controllerAddr=$(addresses "$1" controller ';')
allAckInSyncStateSet=true
waitTimeMillsInSendQueue=60000
EOF
}

configure_ringmq() {
    configure_remoting ringmq "$@"
    printf '%s\n' minInSyncReplicas=2 "httpListenAddress=$(address ringmq "$1" http)" >>"$2/broker.conf"
}

spawn_ringmq_controller() {
    spawn "ringmq-controller-$1" "$load_cores" "$ringmq" namesrv -c "$2/namesrv.conf"
}

spawn_ringmq_replica() { spawn "ringmq-$1" "$broker_cores" "$ringmq" broker -c "$2/broker.conf"; }

configure_rocketmq() {
    configure_remoting rocketmq "$@"
    echo "minInSyncReplicas=$min_in_sync" >>"$2/broker.conf"
    # Its name server's own client would look up an outside host.
    echo scanAvailableNameSrv=false >>"$2/namesrv.conf"
}

# spawn_java NAME HOME ARGUMENT...: it starts on every CPU, but sizes its pools for the brokers'.
spawn_java() {
    spawn "$1" "$all_cores" env "ROCKETMQ_HOME=$2" java "-Duser.home=$results/logs/$1" \
        "-XX:ActiveProcessorCount=$(expand_cpus "$broker_cores" | wc -l)" "${@:3}"
}

# A JVM that takes no load starts sooner with these.
idle_flags=(-XX:TieredStopAtLevel=1 -XX:-AlwaysPreTouch)

spawn_rocketmq_controller() {
    spawn_java "rocketmq-controller-$1" "$2" "@$root/tests/interop/rocketmq/jvm.options" \
        --add-opens=java.base/java.lang=ALL-UNNAMED -Xmx512m "${idle_flags[@]}" \
        -cp "$rocketmq_classpath" org.apache.rocketmq.namesrv.NamesrvStartup -c "$2/namesrv.conf"
}

spawn_rocketmq_replica() {
    spawn_java "rocketmq-$1" "$2" "@$root/tests/interop/rocketmq/jvm.options" \
        "${rocketmq_flags[@]}" -cp "$rocketmq_classpath" \
        org.apache.rocketmq.broker.BrokerStartup -c "$2/broker.conf"
}

configure_kafka() {
    local role id listener
    for role in controller broker; do
        [[ $role == broker ]] || has_controller kafka "$1" || continue
        id=$1 listener=CONTROLLER://$(address kafka "$1" controller)
        [[ $role == controller ]] || id=1$1 listener=PLAINTEXT://$(address kafka "$1" kafka)
        cat >"$2/$role.properties" <<EOF
process.roles=$role
node.id=$id
listeners=$listener
advertised.listeners=$listener
controller.listener.names=CONTROLLER
controller.quorum.voters=$(addresses kafka controller , %@)
log.dirs=$2/$role
default.replication.factor=3
min.insync.replicas=2
EOF
        java "${idle_flags[@]}" -cp "$kafka_classpath" kafka.tools.StorageTool format \
            -c "$2/$role.properties" -t cmluZ21xLWNvbXBhcmlzbw \
            >"$results/logs/kafka-format.log" 2>&1 ||
            die "cannot format Kafka's store; see $results/logs/kafka-format.log"
    done
}

spawn_kafka_controller() {
    spawn_java "kafka-controller-$1" "$2" -Xmx512m "${idle_flags[@]}" "${kafka_logging[@]}" \
        -cp "$kafka_classpath" kafka.Kafka "$2/controller.properties"
}

spawn_kafka_replica() {
    spawn_java "kafka-$1" "$2" "${kafka_flags[@]}" "${kafka_logging[@]}" \
        -cp "$kafka_classpath" kafka.Kafka "$2/broker.properties"
}

# shellcheck shell=bash disable=SC2154,SC2034 # Shares the variables of ../compare.
# The load of each scenario in which brokers are compared, and which brokers can take it.

# takes_part BROKER SCENARIO
takes_part() {
    case $2:$1 in
    report:*) false ;;
    replicated:* | failover:*) among "$1" ringmq rocketmq kafka ;;
    *:ringmq) true ;;
    cross-check:*) is_jvm "$1" ;;
    backlog-tls:*) is_ringmq "$1" ;;
    *:floor) among "${2%-synced}" single synced batch small connections-{256,2000} ;;
    stock*:*kafka | transactions:*kafka | pop:*kafka) false ;;
    *:ringmq-synced) among "$2" "${unsynced[@]}" ;;
    *) among "$2" "${unsynced[@]}" "${synced[@]}" ;;
    esac
}

# choose_load SCENARIO BROKER: sets `load`.
choose_load() {
    load=(--prefix "$1" --producers "$clients" --queues $((16 * clients)))
    case $1 in
    single | synced | unsynced) load+=(--producers $((4 * clients)) --in-flight 64) ;;
    connections-*) load+=(--producers "${1//[^0-9]/}" --in-flight 1) ;;
    transactions) load+=(--producers $((4 * clients)) --in-flight 64 --transactions) ;;
    pop) load+=(--pop --backlog $((32768 * duration * clients)) --batch 32 --in-flight 8 --consumers "$clients") ;;
    batch | batch-synced) load+=(--batch 100 --in-flight 8) ;;
    small) load+=(--batch 100 --in-flight 8 --size 100) ;;
    # As Kafka's producer sends by default: 16 KiB to a batch, and 5 requests in flight.
    latency-batch) load+=(--batch 15 --in-flight 5 --consumers "$clients") ;;
    # The generator stands in for the stock clients while a JVM warms up.
    latency* | stock-consumer) load+=(--consumers "$clients") ;;
    backlog*)
        local pull=32 consumers=$clients
        [[ $1 != backlog-large ]] || pull=512
        [[ $1 != backlog-tls ]] || load+=(--tls-insecure)
        # One request is outstanding for each queue. Kafka allows only one on a connection.
        ! speaks_kafka "$2" || consumers=$((16 * clients))
        # Kafka serves whole stored batches, so they are written as large as they are read.
        load+=(--backlog $((262144 * clients)) --batch "$pull" --in-flight 8 --pull-batch "$pull"
            --consumers "$consumers")
        ;;
    queues)
        load+=(--queues 100 --topics "$topics")
        [[ $2 != kafka ]] || load+=(--topics "${kafka_topics:-$topics}")
        ;;
    esac
    # Kafka gets its disk space back by deleting topics, and a name is not free again at once.
    if [[ $2 == kafka && $1 != queues ]]; then
        load+=(--delete-topics --prefix "$1-$((++kafka_runs))")
    fi
}

# choose_client SCENARIO: adds the stock clients to `load`. They run for longer than the generator,
# and with the quick compiler alone, as the optimising one would take their core for much of a run.
choose_client() {
    local classes=$scratch/classes consume=''
    [[ $1 == stock ]] || consume=consume
    [[ -d $classes ]] ||
        javac -cp "$rocketmq_classpath" -d "$classes" "$root/bench-client/comparison/StockProducer.java"
    export STOCK_CLASSPATH=$classes:$rocketmq_classpath STOCK_HOME=$scratch/client
    export STOCK_LOG=$results/logs/stock-clients.log
    # A new group would read a used topic from its start.
    # shellcheck disable=SC2016 # The generator's shell expands these.
    load+=(--prefix "$1-$((++stock_runs))" --consumers 0 --duration "$((4 * duration))s" --client
        'java -XX:TieredStopAtLevel=1 -Duser.home="$STOCK_HOME" -cp "$STOCK_CLASSPATH" StockProducer \
            "$NAMESRV_ADDR" "$BENCH_TOPIC" "$BENCH_SECONDS"s '"$consume"' >>"$STOCK_LOG" 2>&1 ||
            { tail "$STOCK_LOG" && exit 1; }')
}

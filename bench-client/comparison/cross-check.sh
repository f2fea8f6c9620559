# shellcheck shell=bash disable=SC2154 # Shares the variables of ../compare.
# Single sends again, with the peers' own clients in place of our generator.

# stock_client BROKER COUNT: sends that many messages of 1 KiB, one to a request.
stock_client() {
    local java=(taskset -c "$load_cores" java "-Duser.home=$scratch/client")
    if [[ $1 == kafka ]]; then
        # A batch size of 0 gives each message a batch of its own, but a request takes a batch from
        # every partition that has one. So the topic has one partition.
        "${java[@]}" -Dorg.slf4j.simpleLogger.defaultLogLevel=warn -cp "$kafka_classpath" \
            org.apache.kafka.tools.ProducerPerformance --topic stock-0 --num-records "$2" \
            --record-size 1024 --throughput -1 --bootstrap-server "127.0.0.1:${ports[$1]}" \
            --print-metrics --command-property acks=all batch.size=0 linger.ms=0 \
            enable.idempotence=false max.in.flight.requests.per.connection=256
    else
        "${java[@]}" -cp "$rocketmq_classpath" "$root/bench-client/comparison/StockProducer.java" \
            "127.0.0.1:${ports[$1]}" stock-0 "$2"
    fi
}

# cross_check BROKER...
cross_check() {
    local broker client queues log before used count=$((100000 * duration))
    for broker in "$@"; do
        client="RocketMQ's Java producer" queues=16 log=$results/logs/cross-check$suffix.$broker.log
        [[ $broker != kafka ]] || client="Kafka's ProducerPerformance on one partition" queues=1
        if is_jvm "$broker"; then thaw "$broker"; else start "$broker" ASYNC_FLUSH; fi
        bench "$broker" --prefix stock --queues "$queues" --warm-up 0s --duration 100ms >/dev/null
        wait_until_quiet "$broker"
        level_the_field
        before=$(cpu_millis "$broker")
        if stock_client "$broker" "$count" >"$log" 2>&1; then
            wait_until_quiet "$broker"
            used=$(($(cpu_millis "$broker") - before))
            note "5-cross-check$suffix.$broker" "Cross-check of ${labels[$broker]}$suffix with $client:" \
                "$((count * 1000 / (used > 0 ? used : 1))) messages per CPU-second. The client said:" \
                "$(grep ' sent, ' "$log" | tail -n 1)" \
                "$(awk '/:records-per-request-avg:/ { print $NF, "records to a request." }' "$log")"
        else
            echo "compare: the cross-check failed; see $log" >&2
            echo "cross-check$suffix.$broker" >>"$scratch/failures"
        fi
        if is_jvm "$broker"; then freeze "$broker"; else stop "$broker"; fi
    done
}

//! Files as people write them, through the public interface.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ringmq_config::{
    BrokerConfig, BrokerRole, ConfigError, DeleteWhen, FlushDiskType, HttpAddress, Loaded,
    NamesrvConfig, Overrides, Replication,
};

const HOUR: Duration = Duration::from_secs(3600);

/// Sets every key that takes effect, but for the address server's, two for controller mode, the
/// secrets and `tls.config.file`, to a value of its own.
const EVERYTHING: &str = include_str!("everything.conf");

type Loader<C> = fn(Option<&Path>, &Overrides) -> Result<Loaded<C>, ConfigError>;

/// The settings and warnings, or the error, with the file called `f`.
fn load_with<C>(
    loader: Loader<C>,
    text: impl AsRef<[u8]>,
    overrides: &Overrides,
) -> Result<(C, Vec<String>), String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &text).unwrap();
    let result = loader(Some(file.path()), overrides);
    assert_eq!(std::fs::read(&file).unwrap(), text.as_ref());
    let tidy = |message: String| message.replace(file.path().to_str().unwrap(), "f");
    let loaded = result.map_err(|error| tidy(error.to_string()))?;
    let warnings = loaded.warnings.iter().map(|w| tidy(w.to_string()));
    Ok((loaded.config, warnings.collect()))
}

fn load(text: impl AsRef<[u8]>) -> Result<(BrokerConfig, Vec<String>), String> {
    load_with(BrokerConfig::load, text, &Overrides::default())
}

fn clean(text: impl AsRef<[u8]>) -> BrokerConfig {
    let (config, warnings) = load(text).unwrap();
    assert_eq!(warnings, [""; 0]);
    config
}

fn warnings(text: &str) -> Vec<String> {
    load(text).unwrap().1
}

fn error(text: impl AsRef<[u8]>) -> String {
    load(text).unwrap_err()
}

#[test]
fn defaults_are_rocketmqs() {
    let loaded = BrokerConfig::load(None, &Overrides::default()).unwrap();
    assert!(loaded.warnings.is_empty());
    let printed = loaded.config.print(false);
    for line in [
        "listenPort=10911",
        "brokerClusterName=DefaultCluster",
        "flushDiskType=SYNC_FLUSH",
        "fileReservedTime=72",
        "deleteWhen=04",
        "maxMessageSize=4194304",
        "mappedFileSizeCommitLog=1073741824",
        "messageDelayLevel=1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h",
        "transactionTimeOut=6000",
        "transactionCheckInterval=30000",
        "transactionCheckMax=15",
        "defaultMessageRequestMode=PULL",
        "namesrvAddr=",
        "namesrvAddressServer=",
    ] {
        assert!(printed.lines().any(|l| l == line), "{line} in\n{printed}");
    }
    assert!(loaded.config.store_path_commit_log[0].ends_with("store/commitlog"));
}

#[test]
fn every_key_reaches_its_own_field_and_prints_back() {
    let config = clean(EVERYTHING);
    let settings = EVERYTHING.lines().filter(|line| !line.starts_with('#'));
    assert_eq!(config.print(false).lines().collect::<Vec<_>>(), settings.collect::<Vec<_>>());
    assert_eq!(config.file_reserved_time, 48 * HOUR);
    assert_eq!(config.server_channel_max_idle_time.as_secs(), 300);
    assert_eq!(config.channel_expired_timeout.as_secs(), 90);
    assert_eq!(config.memory_budget, Some(512 << 20));
    assert_eq!(config.timer_max_delay, 72 * HOUR);
    assert_eq!(config.transaction_timeout.as_millis(), 1500);
    assert!(config.pops_by_default);
}

#[test]
fn printed_settings_load_to_the_same_values() {
    let name_server = "[::1]:9876".parse().unwrap();
    for config in [
        clean(""),
        clean("rmqAddressServerDomain=ns.test\nfileReservedTime=90s\nbrokerIP1=[fd00::1]"),
        BrokerConfig::dev(Path::new("/data/my store #2\\é"), 20911, name_server),
    ] {
        assert_eq!(clean(config.print(false)), config);
    }
    let config = NamesrvConfig::dev(Path::new("/data"), 19876);
    let again = load_with(NamesrvConfig::load, config.print(false), &Overrides::default());
    assert_eq!(again.unwrap(), (config, vec![]));
}

#[test]
fn the_important_values_are_a_subset() {
    let config = clean(EVERYTHING);
    let important = config.print(true);
    assert!(important.contains("bindAddress=") && important.contains("brokerIP1="));
    assert!(!important.contains("regionId"));
    assert!(important.lines().all(|line| EVERYTHING.contains(line)));
}

#[test]
fn an_untidy_file_means_the_same() {
    let tidy = clean(
        "brokerName=b\nflushDiskType=ASYNC_FLUSH\nautoCreateTopicEnable=false\n\
         mappedFileSizeCommitLog=16777216\nnamesrvAddr=a:1;b:2\ndeleteWhen=04;16\nlistenPort=7000",
    );
    let untidy: &[u8] = b"\xef\xbb\xbfbrokerName = \"b\"  \r\n\
        # \xd6\xf7\xbd\xda\xb5\xe3 \\\r\n\
        flushDiskType: async_flush\t\r\n\
        brokerId=0 # 0 master 1 slave \xb1\x5c\r\n\
        autoCreateTopicEnable False\r\n\
        brokerRole=async_master\r\n\
        storePathRootDir=\r\n\
        aclEnable=\r\n\
        mapedFileSizeCommitLog=16m\r\n\
        namesrvAddr=a\\:1; \\\r\n    b:2;a:1;\r\n\
        deleteWhen=4;16;\r\n\
        listenPort=7000#port";
    assert_eq!(clean(untidy), tidy);

    let wide = "\u{feff}".to_owned() + &tidy.print(false);
    let wide: Vec<u8> = wide.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(clean(wide), tidy);
}

#[test]
fn a_dump_from_mqbroker_loads() {
    let (config, warnings) = load(
        "02:00:00,001 |-INFO in logback - Found resource\n\n\
         2026-01-02 10:00:00 INFO main - listenPort=6888\n\
         2026-01-02 10:00:00 INFO main - aclEnable=false\n\
         2026-01-02 10:00:00 INFO main - messageStorePlugIn=\n\
         2026-01-02 10:00:00 INFO main - socksProxyConfig={}\n\
         2026-01-02 10:00:00 INFO main - listenPort=10921\n",
    )
    .unwrap();
    assert_eq!(config.listen_port, 10921);
    let replaced = "f:7: listenPort replaces the different value on line 3";
    assert_eq!(warnings, [replaced]);
}

#[test]
fn bad_values_name_the_line_and_the_remedy() {
    for (line, remedy) in [
        ("listenPort=2", "from 3 to 65535"),
        ("listenPort=10,911", "from 3 to 65535"),
        ("flushDiskType=SYNC", "ASYNC_FLUSH or SYNC_FLUSH"),
        ("aclEnable=ture", "true or false"),
        ("brokerRole=MASTER", "ASYNC_MASTER or"),
        ("fileReservedTime=-1", "whole number of hours"),
        ("fileReservedTime=1.5", "whole number of hours"),
        ("fileReservedTime=99999999999999d", "whole number of hours"),
        ("cleanResourceInterval=0", "at least 1ms"),
        ("deleteWhen=24", "00 to 23"),
        ("maxMessageSize=16MiB", "to 15MiB"),
        ("maxMessageSize=4*1024*1024", "to 15MiB"),
        ("mappedFileSizeCommitLog=1024", "from 1MiB to 2GiB"),
        ("memoryBudget=31MiB", "from 32MiB"),
        ("diskMaxUsedSpaceRatio=0.9", "from 0 to 100"),
        ("namesrvAddr=10.0.0.1", "not host:port"),
        ("namesrvAddr=10.0.0.256:9876", "not host:port"),
        ("namesrvAddressServer=https://ns.test/", "http://"),
        ("brokerIP1=0.0.0.0", "bindAddress"),
        ("brokerIP1=10.0.0.1:10911", "without a port"),
        ("brokerName=${NAME}", "variables"),
        ("brokerCores=3-1", "0-3,8"),
        ("logCount=257", "from 1 to 256"),
        ("messageDelayLevel=1s 5 10s", "\"5\" is not a delay"),
        ("messageDelayLevel=1s 1.5m", "whole numbers"),
        ("messageDelayLevel=1w", "500ms 5s 10m 2h 1d"),
        ("messageDelayLevel=367d", "up to 366d"),
        ("messageDelayLevel=,", "at least one"),
        ("timerMaxDelaySec=3661d", "ten years"),
        ("timerMaxDelaySec=0", "at least 1ms"),
        ("transactionCheckInterval=9", "at least 10ms"),
        ("transactionCheckMax=-1", "from 0 to"),
        ("defaultMessageRequestMode=PUSH", "PULL or POP"),
        ("popInflightMessageThreshold=100001", "from 1 to 100000"),
        ("msgTraceTopicName=my.traces", "topic name"),
        ("maxDeduplicationKeys=0", "from 1 to"),
        ("storePathRootDir=~/store", "full path"),
        ("storePathRootDir=D:/store", "Windows"),
        ("storePathRootDir=/a,/b", "one folder"),
        ("storePathCommitLog=/a,/b,/a/", "twice"),
        ("storageClass.a.flushDisktype=SYNC_FLUSH", "flushDiskType"),
        ("storageClass.default.maxBytes=1GiB", "top-level"),
        ("storageClass.../x.maxBytes=1GiB", "class name"),
        ("storageClass.a.topics=log+*", "no name can match"),
    ] {
        let message = error(format!("# first\n{line}\n"));
        let names_line = message.starts_with(&format!("f:2: {line}: "));
        assert!(names_line && message.contains(remedy), "{message}");
    }
    assert!(error("flushDiskType＝SYNC_FLUSH").contains("full-width"));
    assert!(error("brokerName=\\u12").contains("four hex digits"));
    assert!(error(b"storePathRootDir=/\xd6\xf7").contains("UTF-8"));
    assert!(error(b"\x7fELF\0\0").contains("not a text file"));
    assert!(error(vec![b'#'; 2 << 20]).contains("larger than"));
    assert_eq!(error("listenPort=x\ntraceOn=y").lines().count(), 2);

    let absent = BrokerConfig::load(Some(Path::new("no/such.conf")), &Overrides::default());
    let message = absent.unwrap_err().to_string();
    assert!(message.starts_with("no/such.conf: cannot read"));
}

#[test]
fn messages_carry_no_control_characters_or_passwords() {
    assert!(!error("traceOn=\x1b[2J\\nok").contains(char::is_control));
    assert!(!warnings("\x1b[2J=1").concat().contains('\x1b'));
    for line in [
        r#"initAuthenticationUser={"password":"hunter2"}"#,
        "alertWebhookUrl=ftp://chat.test/hunter2",
        "alertWebhookSecret=hunter2",
        "tls.client.keyPassword=hunter2",
    ] {
        assert!(!error(line).contains("hunter2"), "{line}");
    }
    let config = clean(
        r#"initAuthenticationUser={"username":"root","password":"hunter2"}
        alertWebhookFormat=dingtalk
        alertWebhookSecret=hunter2
        alertWebhookUrl=https://chat.test/hunter2"#,
    );
    assert!(!warnings("innerClientAuthenticationCredentials=hunter2").concat().contains("hunter2"));
    assert_eq!(config.access.first_user.as_ref().unwrap().1.expose(), "hunter2");
    let shown = format!("{} {:?} {:?}", config.print(false), config.values(), config.access);
    assert!(!shown.contains("hunter2") && shown.contains("# initAuthenticationUser=(hidden)"));
}

#[test]
fn keys_without_effect_are_reported_by_kind() {
    let shown = warnings(
        "flushDiskTpye=SYNC_FLUSH\nbrokerIp1=10.0.0.1\ncolour=red\n\
         sendMessageThreadPoolNums=16\nuseEpollNativeSelector=true\n\
         enableLmq=true\nslaveReadEnable=FALSE\nmaxTopicLength=1000\n",
    );
    assert_eq!(
        shown,
        [
            "f:1: unknown key \"flushDiskTpye\" is ignored; did you mean flushDiskType?",
            "f:2: unknown key \"brokerIp1\" is ignored; did you mean brokerIP1?",
            "f:3: unknown key \"colour\" is ignored",
            "f:6: enableLmq has no effect: ringmq lacks light message queues",
            "f: not needed, as they tune the JVM or RocketMQ's internals: \
             sendMessageThreadPoolNums, useEpollNativeSelector",
        ]
    );
}

#[test]
fn durability_and_security_that_would_not_hold_are_fatal() {
    for (key, harmless, fatal, cause) in [
        ("enableDLegerCommitLog", "false", "true", "enableControllerMode"),
        ("messageStorePlugIn", "", "a.Tiered", "tiered storage"),
        ("aclEnable", "false", "TRUE", "set aclFile"),
        ("tls.server.keyPassword", "", "hunter2", "openssl pkey"),
        ("tls.server.need.client.auth", "none", "Require", "tls.server.trustCertPath"),
    ] {
        clean(format!("{key}={harmless}"));
        let message = error(format!("{key}={fatal} # why"));
        assert!(message.starts_with("f:1: ") && message.contains(cause), "{message}");
    }
}

/// What all of RocketMQ's sample files for brokers set.
const SAMPLE: &str = "brokerClusterName=DefaultCluster\nbrokerName=broker-a\ndeleteWhen=04\n\
                      fileReservedTime=48\nflushDiskType=ASYNC_FLUSH\n";
const CONTROLLED: &str = "enableControllerMode=true\ncontrollerAddr=a:1;b:2";

#[test]
fn the_fixed_layouts_load() {
    for (id, name, role) in [
        (0, "ASYNC_MASTER", BrokerRole::AsyncMaster),
        (0, "SYNC_MASTER", BrokerRole::SyncMaster),
        (1, "SLAVE", BrokerRole::Slave),
    ] {
        let config = clean(format!("{SAMPLE}brokerId={id}\nbrokerRole={name}\nnamesrvAddr=a:1"));
        assert_eq!(config.broker_id, id);
        assert_eq!(config.replication, Replication { role, ..Replication::default() });
    }
    assert!(warnings("brokerId=1\nbrokerRole=SLAVE")[0].contains("no way to find its master"));
    clean("brokerId=1\nbrokerRole=SLAVE\nhaMasterAddress=a:1");
    assert_eq!(clean("haSlaveFallbehindMax=1MiB").replication.max_gap, 1 << 20);
}

#[test]
fn controller_mode_disregards_the_id_and_role_and_warns_of_a_single_copy() {
    let (config, shown) = load(format!(
        "{SAMPLE}brokerId = -1\nbrokerRole = SLAVE\nenableControllerMode = true\n\
         controllerAddr = 127.0.0.1:9878\nallAckInSyncStateSet=true\nminInSyncReplicas=1"
    ))
    .unwrap();
    assert_eq!((config.broker_id, config.replication.role), (0, BrokerRole::AsyncMaster));
    assert_eq!(config.replication.controller_addr, ["127.0.0.1:9878"]);
    assert!(matches!(&shown[..], [only] if only.contains("lost if it then loses its disk")));

    let config = clean(format!("{CONTROLLED}\nbrokerId=7\ninSyncReplicas=2"));
    assert_eq!(clean(config.print(false)), config);
    assert!(warnings(&format!("{CONTROLLED}\nhaMasterAddress=a:1"))[0].contains("no effect"));
    assert!(warnings("controllerAddr=a:1")[0].contains("there is no failover"));
    assert!(warnings("asyncLearner=true")[0].contains("never join the in-sync set"));
}

#[test]
fn contradictions_about_replicas_come_with_a_remedy() {
    for (line, others, remedy) in [
        ("brokerRole=SLAVE", "", "give each slave its own"),
        ("brokerId=1", "brokerRole=SYNC_MASTER", "or brokerRole=SLAVE"),
        ("brokerId=-1", "brokerRole=SLAVE", "enableControllerMode=true"),
        ("inSyncReplicas=2", "", "brokerRole=SYNC_MASTER"),
        ("minInSyncReplicas=2", "", "brokerRole=SYNC_MASTER"),
        ("allAckInSyncStateSet=true", "", "brokerRole=SYNC_MASTER"),
        ("minInSyncReplicas=3", "brokerRole=SYNC_MASTER", "write inSyncReplicas=3"),
        ("enableControllerMode=true", "", "needs controllerAddr"),
        ("controllerHeartBeatTimeoutMills=599", CONTROLLED, "raise it to 600"),
        ("brokerHeartbeatInterval=1000", CONTROLLED, "raise it to 3000"),
        ("inSyncReplicas=3", CONTROLLED, "write minInSyncReplicas=3"),
        ("haListenPort=10911", "", "choose another"),
        ("haListenPort=10909", "", "choose another"),
        ("listenPort=65535", "", "set haListenPort"),
        ("haMasterAddress=a:1;b:2", "", "one host:port"),
        ("brokerRole=SLAVE.", "brokerId=1\ninSyncReplicas=3", "expected ASYNC_MASTER or"),
        ("slaveTimeout=2h", "", "at most an hour"),
        ("httpListenAddress=5557", "", "such as 0.0.0.0:5557"),
        ("httpListenAddress=mq.test:5557", "", "an IP address"),
    ] {
        let message = error(format!("{line}\n{others}"));
        assert!(message.starts_with("f:1: ") && message.contains(remedy), "{message}");
        assert_eq!(message.lines().count(), 1, "{message}");
    }
}

#[test]
fn replicas_and_http_have_addresses_of_their_own() {
    assert_eq!(clean("brokerIP1=mq.test").ha_address(), "mq.test:10912");
    assert_eq!(clean("listenPort=7000\nhaListenPort=0").ha_port(), 7001);
    assert_eq!(clean("brokerIP2=fd00::2\nhaListenPort=7").ha_address(), "[fd00::2]:7");

    let http = |text: &str| clean(format!("httpListenAddress={text}")).http_listen_address;
    assert_eq!(http(""), HttpAddress::Default);
    assert_eq!(http("").address(), "127.0.0.1:5557".parse().ok());
    assert_eq!(http("OFF").address(), None);
    assert_eq!(http("localhost:80"), HttpAddress::At("127.0.0.1:80".parse().unwrap()));
}

#[test]
fn name_servers_come_from_the_first_source() {
    let chosen = |option: &str, file: &str, variable: &str| {
        let overrides = Overrides {
            namesrv_addr: Some(option.into()),
            env_namesrv_addr: Some(variable.into()),
        };
        let text = format!("namesrvAddr={file}\nnamesrvAddressServer=http://ns.test/list");
        load_with(BrokerConfig::load, text, &overrides).map(|(config, _)| {
            config.namesrv_addr.join(";") + &config.namesrv_address_server.unwrap_or_default()
        })
    };
    assert_eq!(chosen("n:1;m:2", "f:1", "e:1").unwrap(), "n:1;m:2");
    assert_eq!(chosen("", "f:1", "broken").unwrap(), "f:1");
    assert_eq!(chosen("", "", "e:1").unwrap(), "e:1");
    assert_eq!(chosen("", "", "").unwrap(), "http://ns.test/list");
    assert!(chosen("n", "", "").unwrap_err().starts_with("-n: "));
    assert!(chosen("", "", "e").unwrap_err().starts_with("NAMESRV_ADDR: "));
}

#[test]
fn an_address_server_must_be_named() {
    let fetch = "fetchNamesrvAddrByAddressServer";
    assert!(error(format!("{fetch}=true")).contains("no built-in address server"));
    clean(format!("{fetch}=true\nnamesrvAddr=a:1"));

    let config = clean(format!("{fetch}=true\nrmqAddressServerDomain=ns.test"));
    let url = config.namesrv_address_server.unwrap();
    assert_eq!(url, "http://ns.test:8080/rocketmq/nsaddr");

    let (config, shown) = load(format!("{fetch}=false\nrmqAddressServerDomain=ns.test")).unwrap();
    assert_eq!((config.namesrv_address_server, shown.len()), (None, 1));
}

#[test]
fn bound_and_advertised_addresses_are_separate() {
    assert_eq!(clean("bindAddress=127.0.0.2").broker_ip1, "127.0.0.2");
    assert_eq!(clean("bindAddress=::1").advertised_addr(), "[::1]:10911");
    let config = clean("brokerIP1=mq.test");
    assert!(config.bind_address.is_unspecified());
    assert_eq!(config.advertised_addr(), "mq.test:10911");
}

#[test]
fn percentages_are_clamped_aloud() {
    let (config, shown) = load(
        "diskMaxUsedSpaceRatio=99\ndiskSpaceCleanForciblyRatio=5\ndiskSpaceWarningLevelRatio=98%\n\
         cleanFileForciblyEnable=true",
    )
    .unwrap();
    assert_eq!(config.disk_max_used_space_ratio, 95);
    assert_eq!(config.disk_space_clean_forcibly_ratio, 30);
    assert_eq!(config.disk_space_warning_level_ratio, Some(90));
    assert_eq!(shown.len(), 3);
}

#[test]
fn a_key_that_the_defaults_leave_without_effect_draws_a_warning() {
    for (line, needs) in [
        ("diskSpaceCleanForciblyRatio=80", "cleanFileForciblyEnable=true"),
        ("flushIntervalCommitLog=100", "flushDiskType=ASYNC_FLUSH"),
    ] {
        assert!(load(line).unwrap().1[0].contains(needs));
        clean(format!("{line}\n{needs}"));
    }
}

#[test]
fn lists_and_units() {
    let config = clean(
        "brokerCores=0-2, 8,8\nstorePathCommitLog=/a , /b#1 # two disks\n\
         fileReservedTime=30M\ndeleteWhen=04;16\nmaxStoreBytes=2 tib",
    );
    assert_eq!(config.broker_cores, ringmq_config::Cores::Listed(vec![0, 1, 2, 8, 8]));
    assert_eq!(config.store_path_commit_log, ["/a", "/b#1"].map(PathBuf::from));
    assert_eq!(config.file_reserved_time, HOUR / 2);
    assert_eq!(config.max_store_bytes, Some(2 << 40));
    let hours: Vec<u8> = (0..=255).filter(|&h| config.delete_when.contains(h)).collect();
    assert_eq!(hours, [4, 16]);
    let config = clean("storePathRootDir=/data");
    assert_eq!(config.store_path_commit_log, [Path::new("/data/commitlog")]);
}

#[test]
fn delay_levels_are_read_as_people_type_them() {
    let levels = clean("messageDelayLevel = \"100ms  5S,\t2m, 1H;1d\" # ours").message_delay_level;
    let millis: Vec<u128> = levels.iter().map(Duration::as_millis).collect();
    assert_eq!(millis, [100, 5000, 120_000, 3_600_000, 86_400_000]);

    let ladder = |count: usize| format!("messageDelayLevel={}", "1s ".repeat(count));
    assert_eq!(clean(ladder(64)).message_delay_level.len(), 64);
    assert!(error(ladder(65)).contains("at most 64 levels"));
}

#[test]
fn the_pop_threshold_applies_only_when_enabled() {
    let limit = |text: &str| clean(text).pop_in_flight_limit();
    assert_eq!(limit("popInflightMessageThreshold=7"), 100_000);
    assert_eq!(limit("enablePopMessageThreshold=true"), 10_000);
    assert_eq!(limit("enablePopMessageThreshold=true\npopInflightMessageThreshold=7"), 7);
}

#[test]
fn asking_consumers_to_rewind_themselves_warns() {
    clean("useServerSideResetOffset=true");
    assert!(warnings("useServerSideResetOffset=false")[0].contains("has no effect"));
}

#[test]
fn storage_classes_inherit_and_claim_topics_in_file_order() {
    let config = clean(
        "storageClass.orders.topics=orders, pay-*\nstorageClass.bulk.topics=*-*\n\
         storageClass.bulk.fileReservedTime=1\nstorageClass.orders.flushDiskType=ASYNC_FLUSH\n\
         fileReservedTime=7d",
    );
    let orders = config.class_for_topic("pay-eu");
    assert_eq!(orders.name, "orders");
    assert_eq!(orders.flush_disk_type, FlushDiskType::Async);
    assert_eq!(orders.file_reserved_time, 168 * HOUR);
    assert_eq!(orders.delete_when, DeleteWhen::ANY_HOUR);
    assert_eq!(config.class_for_topic("log-eu").file_reserved_time, HOUR);
    let default = config.class_for_topic("other");
    assert_eq!(default, &config.storage_classes[0]);
    assert_eq!(default.file_reserved_time, 168 * HOUR);
    assert!(!default.delete_when.contains(5));
    assert_eq!(config.class_named("orders"), Some(orders));

    let classes = |count| -> String {
        (0..count).map(|n| format!("storageClass.c{n}.topics=t{n}\n")).collect()
    };
    assert_eq!(clean(classes(15)).storage_classes.len(), 16);
    assert!(error(classes(16)).starts_with("f:16: "));
}

#[test]
fn the_name_server_has_its_own_keys() {
    let load = |text| load_with(NamesrvConfig::load, text, &Overrides::default());
    let text = "listenPort = 9886\nbrokerChannelExpiredTime=3s\nserverWorkerThreads=8\nbrokerId=0";
    let (config, shown) = load(text).unwrap();
    assert_eq!(config.listen_port, 9886);
    assert_eq!(config.broker_channel_expired_time, Duration::from_secs(3));
    assert!(shown[0].contains("unknown key \"brokerId\""));
    assert!(shown[1].ends_with("serverWorkerThreads"));
}

#[test]
fn a_controller_needs_its_place_among_distinct_peers() {
    let load = |peers: &str, own: &str| {
        let text = format!(
            "enableControllerInNamesrv = true\ncontrollerDLegerGroup = group1\n\
             controllerDLegerPeers = {peers}\ncontrollerDLegerSelfId = {own}"
        );
        load_with(NamesrvConfig::load, text, &Overrides::default())
    };
    let peers = "n0-127.0.0.2:9878;n1-name-server-1:9868;n2-[::1]:9858";
    for (own, listens) in [("n0", "127.0.0.2:9878"), ("n1", "0.0.0.0:9868"), ("n2", "[::1]:9858")] {
        let (config, _) = load(peers, own).unwrap();
        assert_eq!(config.controller_address().unwrap().to_string(), listens);
        let printed = load_with(NamesrvConfig::load, config.print(false), &Overrides::default());
        assert_eq!(printed.unwrap(), (config, vec![]));
    }
    for (peers, own, complaint) in [
        ("", "n0", "needs controllerDLegerPeers"),
        ("a:1", "n0", "not id-host:port"),
        ("n0-a:1;n0-b:1", "n0", "repeats"),
        ("n0-a:1", "n1", "not one of the ids"),
        ("n0-a:1", "../n0", "expected an id"),
        ("n0-a:9876", "n0", "a port of its own"),
    ] {
        assert!(load(peers, own).unwrap_err().contains(complaint), "{complaint}");
    }
}

#[test]
fn a_mangled_file_is_refused_or_prints_what_it_loaded() {
    let mut rng = fastrand::Rng::with_seed(7);
    let odd = b"\\#\"'=:;,*-. \t\r\nu09[]/\xff\xe4";
    let mut accepted = 0;
    for _ in 0..150 {
        let mut text = EVERYTHING.as_bytes().to_vec();
        for _ in 0..rng.usize(1..4) {
            text.insert(rng.usize(..text.len()), odd[rng.usize(..odd.len())]);
        }
        if let Ok((config, _)) = load(&text) {
            assert_eq!(load(config.print(false).as_bytes()).unwrap().0, config);
            accepted += 1;
        }
    }
    assert!((15..135).contains(&accepted), "{accepted} accepted");
}

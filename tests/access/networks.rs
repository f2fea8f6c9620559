//! Which networks each port serves. The hosts are network namespaces of the test's own, with
//! addresses that are reserved for documentation, and no route to anywhere else.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::process::{Command as Program, Stdio};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::tls::Authority;
use crate::*;

const SERVER: [&str; 2] = ["192.0.2.1", "2001:db8:1::1"];
const NEIGHBOUR: [&str; 2] = ["192.0.2.2", "2001:db8:1::2"];
const STRANGER: [&str; 2] = ["203.0.113.7", "2001:db8:2::7"];
const REFUSAL: &str = "ringmq does not serve";

struct Host(File);

impl Host {
    fn new() -> Option<Self> {
        let mut unshare = Program::new("unshare");
        unshare.args(["--net", "sh", "-c", "ip link set lo up && echo && read -r _"]);
        let mut child = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().ok()?;
        let is_ready = child.stdout.take()?.read_exact(&mut [0]).is_ok();
        let namespace = File::open(format!("/proc/{}/ns/net", child.id()));
        child.kill().and_then(|()| child.wait()).ok()?;
        namespace.ok().filter(|_| is_ready).map(Self)
    }

    /// The sockets and processes that `work` makes are on this host. It must not call `block_on`,
    /// whose thread all tests share.
    fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let enter = || {
            move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            work()
        };
        std::thread::scope(|scope| scope.spawn(enter).join().unwrap())
    }

    fn ip(&self, commands: &str) {
        for words in commands.lines().map(str::split_whitespace) {
            assert!(self.run(|| Program::new("ip").args(words).status().unwrap().success()));
        }
    }

    fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), std::os::fd::AsRawFd::as_raw_fd(&self.0))
    }
}

/// The neighbour is in the server's subnets, and the stranger is not.
struct Hosts {
    server: Host,
    neighbour: Host,
    stranger: Host,
}

impl Hosts {
    fn new() -> Option<Self> {
        let [Some(server), Some(neighbour), Some(stranger)] = [(); 3].map(|()| Host::new()) else {
            skip("network namespaces need root, util-linux and iproute2");
            return None;
        };
        let set_up = |link, own: [&str; 2], bits: [u8; 2], peer: [&str; 2]| {
            format!(
                "address add {}/{} dev {link}\naddress add {}/{} dev {link} nodad
                 link set {link} up\nroute add {} dev {link}\nroute add {} dev {link}",
                own[0], bits[0], own[1], bits[1], peer[0], peer[1]
            )
        };
        for (link, host, addresses, bits) in
            [("near", &neighbour, NEIGHBOUR, [24, 64]), ("far", &stranger, STRANGER, [32, 128])]
        {
            server.ip(&format!("link add {link} type veth peer name eth0 netns {}", host.path()));
            server.ip(&set_up(link, SERVER, bits, addresses));
            host.ip(&set_up("eth0", addresses, bits, SERVER));
        }
        Some(Self { server, neighbour, stranger })
    }

    /// On `::`, an IPv4 peer has a mapped address.
    fn start(&self, of_both: &str, of_broker: &str) -> Servers {
        self.server.run(|| {
            let ports = [(); 3].map(|()| Port::claim());
            let [http, address_server, controller] = ports.each_ref().map(Port::number);
            let name_server = NameServer::start(&format!(
                "bindAddress=::\nhttpListenAddress=[::]:{address_server}
                 enableControllerInNamesrv=true\ncontrollerDLegerSelfId=n0
                 controllerDLegerPeers=n0-192.0.2.1:{controller}\n{of_both}"
            ));
            let broker = Broker::start(&format!(
                "bindAddress=::\nbrokerIP1=127.0.0.1\nhttpListenAddress=[::]:{http}
                 {}\n{of_both}\n{of_broker}",
                name_server.setting()
            ));
            let routes = name_server.address().parse::<SocketAddr>().unwrap().port();
            Servers {
                broker,
                routes,
                http,
                address_server,
                controller,
                _rest: (name_server, ports),
            }
        })
    }
}

struct Servers {
    broker: Broker,
    routes: u16,
    http: u16,
    address_server: u16,
    controller: u16,
    _rest: (NameServer, [Port; 3]),
}

fn at(ip: &str, port: u16) -> String {
    SocketAddr::new(ip.parse().unwrap(), port).to_string()
}

fn greet_as_replica(address: &str, hello: &Value) -> String {
    let (mut socket, mut answer) = (TcpStream::connect(address).unwrap(), Vec::new());
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket.write_all(&ringmq_replication::encode(hello)).unwrap();
    // A broker that wants a secret answers and closes without reading.
    let _ = socket.shutdown(std::net::Shutdown::Write);
    let _ = socket.read_to_end(&mut answer);
    assert!(!answer.is_empty());
    String::from_utf8_lossy(&answer).into()
}

impl Servers {
    /// What each port answers to a plain request with no credentials.
    fn answers(&self, ip: &str) -> [(&'static str, String); 8] {
        let ask = |port, code| {
            let answer = Wire::to(&at(ip, port)).call(&Command::request(code));
            let remark = answer.remark.unwrap_or_default();
            assert!(!remark.contains(REFUSAL) || answer.head.code == NO_PERMISSION);
            remark
        };
        let get = |port, path| {
            let (status, body) = http(&at(ip, port), &format!("GET {path}"), b"");
            assert!(!body.contains(REFUSAL) || status == 403);
            body
        };
        let port = self.broker.port();
        [
            ("broker", ask(port, GET_BROKER_RUNTIME_INFO)),
            ("vip", ask(port - 2, GET_BROKER_RUNTIME_INFO)),
            ("replicas", greet_as_replica(&at(ip, port + 1), &json!({}))),
            ("health", get(self.http, "/healthz")),
            ("metrics", get(self.http, "/metrics")),
            ("routes", ask(self.routes, GET_BROKER_CLUSTER_INFO)),
            ("nsaddr", get(self.address_server, "/rocketmq/nsaddr")),
            ("controller", ask(self.controller, GET_CONTROLLER_REPORT)),
        ]
    }

    /// The ports that refuse a host for its address, over IPv4 and over IPv6.
    fn refusing(&self, host: &Host) -> [String; 2] {
        SERVER.map(|ip| {
            let answers = host.run(|| self.answers(ip));
            let refusing = answers.iter().filter(|(_, answer)| answer.contains(REFUSAL));
            Vec::from_iter(refusing.map(|&(port, _)| port)).join(" ")
        })
    }
}

const ALL: &str = "broker vip replicas health metrics routes nsaddr controller";

#[test]
fn open_servers_serve_their_subnets_and_tell_others_why_not() {
    let Some(hosts) = Hosts::new() else { return };
    let mut servers = hosts.start("", "");
    assert_eq!(servers.refusing(&hosts.server), ["", ""]);
    assert_eq!(servers.refusing(&hosts.neighbour), ["", ""]);
    for (ip, own) in SERVER.into_iter().zip(STRANGER) {
        for (_, answer) in hosts.stranger.run(|| servers.answers(ip)) {
            assert_says(&answer, &[&format!("{REFUSAL} {own}:"), "allowedNetworks"]);
        }
    }
    servers.broker.wait_for("does not serve 203.0.113.7");

    let (address, large) = (at(SERVER[0], servers.broker.port()), send("t", 0, noise(0, 1 << 20)));
    hosts.stranger.run(|| {
        Wire::to(&address).refused(NO_PERMISSION, "without access control", &large);
        assert_says(&run(["status", &address, "--tls-insecure"]).fails(), &[REFUSAL]);
    });
    let _silent = hosts.stranger.run(|| Vec::from_iter((0..100).map(|_| Wire::to(&address))));
    let sent = hosts.neighbour.run(|| Wire::to(&address).ok(&large));
    assert_eq!(sent.get("queueOffset"), Some("0"));

    hosts.server.ip("address add 203.0.113.1/24 dev far");
    eventually("the new subnet is served", || {
        let answer = hosts.stranger.run(|| {
            let mut wire = Wire::to(&address);
            let _ = wire.socket().write_all(&about(GET_MAX_OFFSET, "t", 0).to_bytes());
            wire.next()
        });
        answer.is_some_and(|answer| answer.head.code == SUCCESS)
    });
}

#[test]
fn the_key_names_other_networks_even_under_access_control() {
    let Some(hosts) = Hosts::new() else { return };
    let guarded = format!("authorizationEnabled=true\n{FIRST_USER}");
    for of_broker in ["", &guarded] {
        let servers = hosts.start("allowedNetworks=203.0.113.0/24, 2001:db8:1::2", of_broker);
        assert_eq!(servers.refusing(&hosts.server), ["", ""]);
        assert_eq!(servers.refusing(&hosts.stranger), ["", ALL]);
        assert_eq!(servers.refusing(&hosts.neighbour), [ALL, ""]);
    }
}

#[test]
fn each_guard_opens_only_the_ports_that_it_covers() {
    let Some(hosts) = Hosts::new() else { return };
    let (folder, access) = (scratch(), format!("authorizationEnabled=true\n{FIRST_USER}"));
    let secret = secret_setting(&folder, CLUSTER_SECRET);

    let servers = hosts.start("", &access);
    let refusing = "replicas metrics routes nsaddr controller";
    assert_eq!(servers.refusing(&hosts.stranger), [refusing; 2]);
    let scrape = |secret: &str| {
        let request = format!("GET /metrics\n{}", basic(ROOT, secret));
        hosts.stranger.run(|| http(&at(SERVER[0], servers.http), &request, b"").0)
    };
    assert_eq!([scrape(&secret_of(ROOT)), scrape("wrong")], [200, 403]);

    let servers = hosts.start(&secret, "");
    let delete = Command::request(DELETE_TOPIC_IN_NAMESRV).with("topic", "t");
    let routes = at(SERVER[0], servers.routes);
    eventually("it registers", || {
        hosts.neighbour.run(|| Wire::to(&routes).call(&delete).head.code) == SUCCESS
    });
    hosts.stranger.run(|| Wire::to(&routes).refused(NO_PERMISSION, REFUSAL, &delete));
    let refusing = "broker vip health metrics routes nsaddr controller";
    assert_eq!(servers.refusing(&hosts.stranger), [refusing; 2]);

    let servers = hosts.start(&secret, &access);
    eventually("only metrics are closed", || servers.refusing(&hosts.stranger) == ["metrics"; 2]);
}

#[test]
fn client_certificates_open_a_port_only_where_they_are_required() {
    let Some(hosts) = Hosts::new() else { return };
    let ours = Authority::new();
    for (mode, is_served) in [("enforcing", true), ("permissive", false)] {
        let servers = hosts.start(&ours.settings(mode, "require"), "");
        let broker = at(SERVER[0], servers.broker.port());
        let words = format!("status {broker} --tls-insecure {}", ours.options());
        let mut status = hosts.stranger.run(|| run(words.split(' ')));
        assert_eq!(
            (status.wait().success(), !status.log().contains(REFUSAL)),
            (is_served, is_served)
        );
        for port in [servers.http, servers.address_server] {
            let (_, body) = hosts.stranger.run(|| http(&at(SERVER[0], port), "GET /healthz", b""));
            assert_says(&body, &[REFUSAL]);
        }
    }
}

#[test]
fn a_master_takes_no_tunnel_for_a_client_that_it_would_refuse() {
    let broker = Broker::start("allowedNetworks=192.0.2.0/24");
    let tunnel = |client: &str| {
        let from = json!({ "cluster": "DefaultCluster", "broker_name": "broker-a", "id": 7,
            "broker_id": 1, "address": "127.0.0.1:1", "ha_address": "127.0.0.1:2" });
        let hello = json!({ "from": from, "wish": { "Tunnel": { "client": client } } });
        greet_as_replica(&broker.ha_address(), &hello)
    };
    assert_says(&tunnel("192.0.2.2:1"), &["Agreed"]);
    assert_says(&tunnel("203.0.113.7:1"), &[REFUSAL]);
}

#[test]
fn a_mirrors_metrics_serve_the_same_networks() {
    let Some(hosts) = Hosts::new() else { return };
    let sides = [(); 2].map(|()| hosts.start("", ""));
    for (option, expected) in [("", [200, 403]), (" --allowed-networks 203.0.113.7", [403, 200])] {
        let (port, _mirror) = hosts.server.run(|| {
            let (port, [from, to]) = (Port::claim(), sides.each_ref().map(|side| side.routes));
            let words = format!(
                "mirror --topics * --from 127.0.0.1:{from} --to 127.0.0.1:{to} \
                 --metrics 0.0.0.0:{}{option}",
                port.number()
            );
            let mut mirror = Process::spawn(ringmq(words.split(' ')));
            mirror.wait_for("has started");
            (port, mirror)
        });
        let scrape = || http(&at(SERVER[0], port.number()), "GET /metrics", b"").0;
        assert_eq!([hosts.neighbour.run(scrape), hosts.stranger.run(scrape)], expected);
    }
}

//! FindCoordinator.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator as Found;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;
use ringmq_access::{Actions, Kind};

use super::Coordinator;
use crate::control::Asker;
use crate::control::coordination::{TIMEOUT, in_time};
use crate::groups::text;
use crate::refusal::Refusal;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
/// From this version on, a request has many keys.
const BATCHES: i16 = 4;
const MAX_KEYS: usize = 100_000;

fn unavailable(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(ResponseError::CoordinatorNotAvailable, why)
}

impl Coordinator {
    pub(in crate::control) async fn find(
        &self,
        asker: &Asker,
        request: FindCoordinatorRequest,
    ) -> FindCoordinatorResponse {
        let version = asker.head.version;
        let usable = match request.key_type {
            _ if request.coordinator_keys.len() > MAX_KEYS => Err(Refusal::new(
                ResponseError::InvalidRequest,
                "ask for at most 100,000 coordinators at once",
            )),
            GROUP | TRANSACTION => self.await_coordinators().await,
            _ => Err(Refusal::new(
                ResponseError::InvalidRequest,
                "only groups and transactions have coordinators",
            )),
        };
        let find = |key: StrBytes| {
            let found = usable.clone().and_then(|()| match request.key_type {
                TRANSACTION => self.endpoint_for(
                    asker,
                    &asker.transactional_id(&key, Actions::PUB | Actions::GET)?,
                ),
                _ => self.coordinator_of(asker, &key),
            });
            let refused = |why: Refusal| {
                let found = Found::default().with_node_id((-1).into()).with_port(-1);
                found.with_error_code(why.code()).with_error_message(why.text())
            };
            found.unwrap_or_else(refused).with_key(key)
        };
        if version >= BATCHES {
            let found = request.coordinator_keys.iter().cloned().map(find);
            return FindCoordinatorResponse::default().with_coordinators(found.collect());
        }
        let found = find(request.key.clone());
        FindCoordinatorResponse::default()
            .with_error_code(found.error_code)
            .with_error_message(found.error_message)
            .with_node_id(found.node_id)
            .with_host(found.host)
            .with_port(found.port)
    }

    /// The first request in a cluster's life has the groups dealt out to the broker groups.
    pub(super) async fn await_coordinators(&self) -> Result<(), Refusal> {
        let cluster = &self.control.cluster;
        let are_known = || self.control.shared.cluster.load().group_coordinator("").is_some();
        cluster.until_ready(TIMEOUT).await;
        if !are_known() {
            in_time(cluster.ensure_group_coordinators()).await.map_err(unavailable)?;
        }
        Ok(())
    }

    fn coordinator_of(&self, asker: &Asker, group: &str) -> Result<Found, Refusal> {
        let group = asker.stored(group);
        if !asker.who.sees(Kind::Group, &group) {
            asker.demand(Actions::SUB | Actions::UPDATE | Actions::DELETE, Kind::Group, &group)?;
        }
        self.endpoint_for(asker, &group)
    }

    fn endpoint_for(&self, asker: &Asker, stored: &str) -> Result<Found, Refusal> {
        let view = self.control.shared.cluster.load();
        let brokers = view.group_coordinator(stored);
        let brokers = brokers.ok_or_else(|| unavailable("the cluster is starting; try again"))?;
        let (node, endpoint) = brokers.leader_on(asker.network).ok_or_else(|| {
            let name = &brokers.name;
            unavailable(format!("{name} has no master with this port; see `ringmq cluster status`"))
        })?;
        let found = Found::default().with_node_id(node.into()).with_error_message(None);
        Ok(found.with_host(text(&endpoint.host)).with_port(endpoint.port.into()))
    }
}

//! Who leads each group of replicas, and moving the lead.

mod discovery;
mod groups;
mod leadership;

use discovery::Discovery;
pub use discovery::report_of;
pub use groups::{Group, Replica, Role, State};
pub use leadership::Notice;
use ringmq_controller::ControllerStatus;
use ringmq_remoting::body::ClusterInfo;
use serde::Serialize;
use utoipa::ToSchema;

use crate::census::Topics;
use crate::nodes::nodes_in;
use crate::{Admin, Result};

#[derive(Serialize, ToSchema)]
pub struct Replicas {
    pub groups: Vec<Group>,
    #[schema(value_type = Vec<Object>)]
    pub controllers: Vec<ControllerStatus>,
    pub warnings: Vec<String>,
}

impl Admin {
    /// Every group's replicas. `brokers` and `controllers` are asked besides those in the routes.
    pub async fn replicas(&self, brokers: &[String], controllers: &[String]) -> Result<Replicas> {
        let (routes, mut warnings) = match self.cluster.name_servers().cluster_info().await {
            Ok(routes) => (routes, Vec::new()),
            Err(error) if brokers.is_empty() && controllers.is_empty() => return Err(error.into()),
            Err(error) => (ClusterInfo::default(), vec![error.to_string()]),
        };
        let census = self.census_of(nodes_in(routes.clone()), Topics::None).await;
        let mut listed = Vec::new();
        for (name, group) in census.catalogs.values().flat_map(|it| &it.groups) {
            listed.extend(group.nodes.iter().map(|node| (name.clone(), node.address.clone())));
        }
        let discovery = Discovery::take(self.dialer(), routes, listed, brokers, controllers).await;
        let failures = brokers.iter().filter_map(|it| discovery.reports.get(it)?.as_ref().err());
        warnings.extend(failures.map(ToString::to_string));
        let mut groups = groups::groups(&discovery);
        for head in census.catalogs.values().filter_map(|it| it.head.as_ref()) {
            let own = groups.iter_mut().filter(|it| it.broker_name == head.coordinator);
            own.for_each(|group| group.is_coordinator = true);
        }
        warnings.extend(self.add_damage(&mut groups).await);
        Ok(Replicas { groups, controllers: discovery.control.controllers, warnings })
    }
}

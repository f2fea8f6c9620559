//! Requests about the cluster and its brokers.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_response::DeleteAclsFilterResult;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{
    BrokerId, CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse,
    DescribeAclsRequest, DescribeAclsResponse, DescribeClientQuotasRequest,
    DescribeClientQuotasResponse, DescribeClusterRequest, DescribeClusterResponse,
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};
use kafka_protocol::protocol::StrBytes;
use ringmq_access::Actions;
use ringmq_control::Control;
use ringmq_control::cluster_view::{ClusterView, Endpoint};

use super::{code_and_text, rights, text};
use crate::control::Asker;

const BROKER_ENDPOINTS: i8 = 1;
const NO_ACLS: &str = "ringmq has policies in place of Kafka's ACLs; use `ringmq acl`";

pub(super) fn id(view: &ClusterView) -> StrBytes {
    text(URL_SAFE_NO_PAD.encode(view.members.cluster_id.unwrap_or_default()))
}

/// Those that are up and serve the client's network.
pub(super) fn brokers<'a>(
    view: &'a ClusterView,
    asker: &Asker,
) -> impl Iterator<Item = (BrokerId, &'a Endpoint)> {
    view.nodes().filter_map(|node| Some((BrokerId(node.id), node.endpoint(asker.network)?)))
}

/// Where clients send changes. Any broker passes them on.
pub(super) fn controller(view: &ClusterView, asker: &Asker) -> BrokerId {
    let coordinator =
        view.group(&view.members.coordinator).and_then(|it| it.leader_on(asker.network));
    BrokerId(coordinator.map(|it| it.0).or(view.members.own_node).unwrap_or(-1))
}

pub(in crate::control) async fn describe(
    control: &Control,
    asker: &Asker,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    if request.endpoint_type != BROKER_ENDPOINTS {
        return DescribeClusterResponse::default()
            .with_error_code(MismatchedEndpointType.code())
            .with_error_message(Some(text("this is a broker; use --bootstrap-server")));
    }
    let view = control.shared.cluster.load();
    let brokers = brokers(&view, asker).map(|(id, at)| {
        DescribeClusterBroker::default()
            .with_broker_id(id)
            .with_host(text(&at.host))
            .with_port(at.port.into())
    });
    let mut response = DescribeClusterResponse::default()
        .with_cluster_id(id(&view))
        .with_controller_id(controller(&view, asker))
        .with_brokers(brokers.collect());
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = rights::on_cluster(control, &asker.who);
    }
    response
}

/// No partition ever moves.
pub(in crate::control) async fn list_reassignments(
    _: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    ListPartitionReassignmentsResponse::default().with_error_message(None)
}

/// No quota is for a user, a client id or an address.
pub(in crate::control) async fn describe_client_quotas(
    control: &Control,
    asker: &Asker,
    _: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let (code, message) = code_and_text(&rights::demand_on_cluster(control, asker, Actions::GET));
    DescribeClientQuotasResponse::default().with_error_code(code).with_error_message(message)
}

pub(in crate::control) async fn describe_acls(_: DescribeAclsRequest) -> DescribeAclsResponse {
    DescribeAclsResponse::default()
        .with_error_code(SecurityDisabled.code())
        .with_error_message(Some(text(NO_ACLS)))
}

pub(in crate::control) async fn create_acls(request: CreateAclsRequest) -> CreateAclsResponse {
    let refused = AclCreationResult::default().with_error_code(SecurityDisabled.code());
    let refused = refused.with_error_message(Some(text(NO_ACLS)));
    CreateAclsResponse::default().with_results(vec![refused; request.creations.len()])
}

pub(in crate::control) async fn delete_acls(request: DeleteAclsRequest) -> DeleteAclsResponse {
    let refused = DeleteAclsFilterResult::default().with_error_code(SecurityDisabled.code());
    let refused = refused.with_error_message(Some(text(NO_ACLS)));
    DeleteAclsResponse::default().with_filter_results(vec![refused; request.filters.len()])
}

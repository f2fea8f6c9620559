//! DeleteGroups.

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};
use ringmq_access::{Actions, Kind};
use ringmq_engine::{Error, ErrorKind};
use serde::{Deserialize, Serialize};

use super::{Coordinator, PROTOCOL};
use crate::control::Asker;
use crate::control::coordination::{Stamp, refusal};
use crate::groups::{Group, Row};
use crate::refusal::Refusal;

pub(super) const DELETE: &str = "groups.delete";

#[derive(Serialize, Deserialize)]
pub(super) struct DeleteCall {
    stamp: Stamp,
    group: String,
}

/// Keeps members and commits out of a group while it lasts.
pub(super) struct Deleting<'a>(&'a Coordinator, &'a str);

impl Drop for Deleting<'_> {
    fn drop(&mut self) {
        self.0.deleting.borrow_mut().remove(self.1);
    }
}

impl Coordinator {
    pub(in crate::control) async fn delete(
        &self,
        asker: &Asker,
        request: DeleteGroupsRequest,
    ) -> DeleteGroupsResponse {
        let (mut results, mut seen) = (Vec::new(), foldhash::HashSet::default());
        for id in request.groups_names.iter().filter(|&id| seen.insert(id)) {
            let deleted = match self.admit(asker, id, Actions::DELETE).await {
                Ok(name) => {
                    let deleted = self.delete_everywhere(&name).await;
                    asker.record_change(Kind::Group, &name, "", deleted.as_ref().err());
                    deleted
                }
                Err(why) => Err(why),
            };
            let result = DeletableGroupResult::default().with_group_id(id.clone());
            results.push(match deleted {
                Ok(()) => result.with_error_message(None),
                Err(why) => result.with_error_code(why.code()).with_error_message(why.text()),
            });
        }
        DeleteGroupsResponse::default().with_results(results)
    }

    /// This broker's part goes last, so that a deletion that has failed can be tried again.
    async fn delete_everywhere(&self, name: &str) -> Result<(), Refusal> {
        let is_taken = self.require_group(name).await?;
        if is_taken || self.read(name, Group::members).unwrap_or(0) > 0 {
            return Err(Refusal::new(ResponseError::NonEmptyGroup, "stop its consumers first"));
        }
        let busy = || Refusal::new(ResponseError::CoordinatorLoadInProgress, "it is being deleted");
        let deleting = self.begin_deletion(name).ok_or_else(busy)?;
        let call = DeleteCall { stamp: self.role.stamp(), group: name.into() };
        let brokers = self.role.other_brokers();
        let deleted =
            join_all(brokers.iter().map(|it| self.role.call_master(it, DELETE, &call))).await;
        deleted.into_iter().collect::<Result<(), _>>().map_err(refusal)?;
        self.remove(&deleting).await.map_err(refusal)
    }

    pub(super) async fn delete_here(
        &self,
        DeleteCall { stamp, group }: DeleteCall,
    ) -> Result<(), Error> {
        self.load().await?;
        self.role.terms.check(&self.role.journal, &stamp.broker, stamp.term)?;
        self.control.front_ends.check_sole(&group, PROTOCOL)?;
        if !self.role.terms.is_in_order(&group, &stamp) {
            return Err(ErrorKind::Busy.because("a later request has overtaken it; try again"));
        }
        let busy = || ErrorKind::Busy.because("the group is being deleted");
        self.remove(&self.begin_deletion(&group).ok_or_else(busy)?).await
    }

    /// `None` if it is being deleted already. Ids that were handed out to join with are void.
    pub(super) fn begin_deletion<'a>(&'a self, name: &'a str) -> Option<Deleting<'a>> {
        self.deleting.borrow_mut().insert(name.into()).then(|| Deleting(self, name))
    }

    /// Deletes a group from this broker, with its offsets.
    pub(super) async fn remove(&self, &Deleting(_, name): &Deleting<'_>) -> Result<(), Error> {
        self.control.catalog.delete_group_with_offsets(name).await?;
        self.forget(name);
        self.pending.borrow_mut().overrule(&self.role.replicated, (name, u64::MAX), |_, _| true);
        Ok(())
    }

    /// Removes what the coordinator has of a group without members.
    pub(super) fn forget(&self, name: &str) {
        if self.change(name, |group| *group = Group::new(false)).is_some() {
            self.groups.borrow_mut().remove(name);
            self.stage_group(name, vec![Row { key: String::new(), value: None }]);
        }
    }
}

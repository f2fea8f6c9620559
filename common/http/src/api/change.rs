//! Previewing a change, and confirming it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use ringmq_admin::{Admin, Plan, PlanDigest};
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::Params;
use super::{Answer, Failure, finish};

/// Past this many previews, or [`MAX_QUEUES`] queues in them, the oldest are forgotten.
const MAX_PREVIEWS: usize = 1024;
const MAX_QUEUES: usize = 100_000;

/// The dry runs that have not been confirmed, oldest first.
#[derive(Clone, Default)]
pub(super) struct Previews(Arc<Mutex<VecDeque<(String, PlanDigest)>>>);

impl Previews {
    /// Returns an id that cannot be guessed.
    fn keep(&self, digest: PlanDigest) -> String {
        let id = ringmq_access::random_secret().expose().to_owned();
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut queues = digest.queues() + kept.iter().map(|it| it.1.queues()).sum::<usize>();
        while (kept.len() >= MAX_PREVIEWS || queues > MAX_QUEUES)
            && let Some((_, oldest)) = kept.pop_front()
        {
            queues -= oldest.queues();
        }
        kept.push_back((id.clone(), digest));
        id
    }

    fn take(&self, id: &str) -> Option<PlanDigest> {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let index = kept.iter().position(|it| it.0 == id)?;
        kept.remove(index).map(|(_, digest)| digest)
    }
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ChangeParams {
    /// Show what would be done, and do nothing.
    dry_run: bool,
    /// From a dry run of the same request at this broker. Applies what that showed, once, or
    /// answers 409 if the plan has changed.
    plan_id: Option<String>,
    /// Go ahead with a change that asks first, whatever its plan is by now.
    confirm: bool,
}

/// A request to change the cluster: who makes it, and how far the caller lets it go.
pub(super) struct Change {
    pub admin: Admin,
    pub dry_run: bool,
    /// The digest of the preview that the request confirms.
    pub shown: Option<PlanDigest>,
    is_confirmed: bool,
    previews: Previews,
}

impl<S: Sync> FromRequestParts<S> for Change {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let Params(ChangeParams { dry_run, plan_id, confirm }) =
            Params::from_request_parts(parts, state).await?;
        if dry_run && plan_id.is_some() {
            let why = "plan_id applies a plan and dry_run makes one; give one of the two";
            return Err(Failure::new(StatusCode::BAD_REQUEST, why));
        }
        let previews = parts.extensions.get::<Previews>().expect("the router adds it").clone();
        let unknown = || {
            let why = "nothing was done, as this broker has no such plan: it was used, is old, or \
                       is another broker's; preview it again";
            Failure::new(StatusCode::CONFLICT, why)
        };
        let shown = plan_id.map(|id| previews.take(&id).ok_or_else(unknown)).transpose()?;
        let admin = parts.extensions.get::<Admin>().expect("the router adds it").clone();
        Ok(Self { admin, dry_run, is_confirmed: confirm || shown.is_some(), shown, previews })
    }
}

impl Change {
    /// Fails if a change that `asks_first` is neither confirmed nor a dry run.
    pub(super) fn require(&self, asks_first: bool, about: &[String]) -> Result<(), Failure> {
        if self.is_confirmed || self.dry_run || !asks_first {
            return Ok(());
        }
        let about = ringmq_admin::humanize::some(about);
        let why =
            format!("this needs confirm=true, or the plan_id that dry_run=true gives: {about}");
        Err(Failure::new(StatusCode::CONFLICT, why))
    }

    /// For a dry run, the id by which its plan can be confirmed. Otherwise it fails unless the plan
    /// is the one that was shown, if any was.
    pub(super) fn review(&self, digest: PlanDigest) -> Result<Option<String>, Failure> {
        self.shown.iter().try_for_each(|shown| shown.check(&digest))?;
        Ok(self.dry_run.then(|| self.previews.keep(digest)))
    }

    pub(super) async fn apply(&self, mut plan: Plan) -> Answer<Plan> {
        let about = [&plan.cautions[..], &plan.steps].concat();
        self.require(plan.asks_first && !plan.steps.is_empty(), &about)?;
        plan.plan_id = self.review(plan.digest())?;
        if self.dry_run {
            return Ok(Json(plan));
        }
        let admin = self.admin.clone();
        finish(async move { admin.apply(&mut plan).await.map(|()| plan) }).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_previews_make_way() {
        let previews = Previews::default();
        let ids = Vec::from_iter((0..=MAX_PREVIEWS).map(|_| previews.keep(PlanDigest::default())));
        assert!(previews.take(&ids[0]).is_none());
        assert!(previews.take(&ids[1]).is_some());
    }
}

//! RocketMQ 5's requests about users and their policies.

use std::sync::Arc;

use ringmq_access::info::{AclInfo, USER_PREFIX, UserInfo};
use ringmq_access::{Entry as Rule, Profile, Resource, Rules, Secret, User};
use ringmq_cluster::quota::QuotaEntity;
use ringmq_records::Excerpt;
use ringmq_remoting::code::request::*;
use ringmq_remoting::{Command, body};

use super::guarding::Asker;
use super::{Answer, Control, success};
use crate::catalog::{Catalog, Entry};
use crate::rejection::Rejection;

/// The user that a request is about.
fn subject(request: &Command) -> Result<&str, Rejection> {
    if matches!(request.head.code, AUTH_CREATE_USER..=AUTH_LIST_USER) {
        return Ok(request.required("username")?);
    }
    let subject = request.required::<&str>("subject")?.split_once(':');
    let name =
        subject.filter(|(kind, _)| USER_PREFIX.trim_end_matches(':').eq_ignore_ascii_case(kind));
    name.map(|(_, name)| name).ok_or_else(|| Rejection::invalid("a subject is written User:NAME"))
}

fn no_user(name: &str) -> Rejection {
    Rejection::invalid(format!(
        "there is no user {} on this broker; create it first",
        Excerpt::of(name)
    ))
}

/// What the request makes of a user. `None` is one that does not exist.
fn changed(
    request: &Command,
    name: &str,
    current: Option<&Profile>,
) -> Result<Option<Profile>, Rejection> {
    let existing = || current.cloned().ok_or_else(|| no_user(name));
    let profile = match request.head.code {
        AUTH_DELETE_USER => return Ok(None),
        code @ (AUTH_CREATE_USER | AUTH_UPDATE_USER) => {
            // The parser's words might quote the secret.
            let info: UserInfo = body::decode(&request.body)
                .map_err(|_| Rejection::invalid("the body is no user"))?;
            let mut profile = match code {
                AUTH_CREATE_USER => Profile::new(name, Secret::new("")),
                _ => existing()?,
            };
            profile.update(&info).map_err(Rejection::invalid)?;
            // The same again is no error: `mqadmin` asks the master and each of its slaves.
            if let Some(current) = current.filter(|_| code == AUTH_CREATE_USER) {
                profile.entries.clone_from(&current.entries);
                if profile != *current {
                    return Err(Rejection::invalid(format!(
                        "the user {name} exists already; update it instead"
                    )));
                }
            }
            profile
        }
        AUTH_DELETE_ACL => {
            let Ok(mut profile) = existing() else { return Ok(None) };
            let resource = request.optional::<&str>("resource")?.map(str::parse::<Resource>);
            let resource = resource.transpose().map_err(Rejection::invalid)?;
            let is_default = Rule::names_default(request.get("policyType").unwrap_or_default());
            let is_default = is_default.map_err(Rejection::invalid)?;
            let stays = |rule: &Rule| {
                resource
                    .as_ref()
                    .is_some_and(|it| rule.resource != *it || rule.is_default != is_default)
            };
            profile.entries.retain(stays);
            profile
        }
        _ => {
            let rules = Rule::read_all(&body::decode::<AclInfo>(&request.body)?.policies);
            let (rules, mut profile) = (rules.map_err(Rejection::invalid)?, existing()?);
            if rules.is_empty() {
                return Err(Rejection::invalid("the policy has no entries; name a resource"));
            }
            profile.set_entries(rules);
            profile
        }
    };
    profile.check().map(|()| Some(profile)).map_err(Rejection::invalid)
}

impl Control {
    pub(super) async fn change_user(&self, asker: &Asker, request: &Command) -> Answer {
        let name = subject(request)?;
        Profile::check_name(name).map_err(Rejection::invalid)?;
        let plan = |catalog: &Catalog| {
            let rules = self.shared.warden.rules.load();
            let (current, is_deletion) = (rules.user(name), request.head.code == AUTH_DELETE_USER);
            if let Some(source) =
                current.filter(|it| !Rules::is_changeable(it)).and_then(|it| it.source())
            {
                // A stored user that the file hides would return when the file drops the name.
                if is_deletion && catalog.user(name).is_some() {
                    return Ok(Some(Entry::User(name.into(), None)));
                }
                return Err(Rejection::invalid(format!(
                    "the user {name} is defined in {source}; edit that file"
                )));
            }
            if is_deletion
                && self.shared.config.access.first_user.as_ref().is_some_and(|it| it.0 == name)
            {
                return Err(Rejection::invalid(format!(
                    "initAuthenticationUser would bring {name} back; disable it, or remove that key first"
                )));
            }
            let current = current.map(|user| user.profile());
            let wanted = changed(request, name, current)?;
            if let Some(tenant) = wanted.as_ref().and_then(|it| it.tenant.as_deref())
                && catalog.limits(&QuotaEntity::tenant(tenant)).is_none()
            {
                return Err(super::quotas::no_tenant(tenant));
            }
            let is_news = wanted.as_ref() != current;
            Ok(is_news.then(|| Entry::User(name.into(), wanted.map(|it| Arc::new(it.into())))))
        };
        self.register(asker, request, plan).await
    }

    /// As in RocketMQ, there is no body if nothing is found. Unlike there, no secret is shown.
    pub(super) fn show_users(&self, request: &Command) -> Answer {
        let rules = self.shared.warden.rules.load();
        let filter = |name| request.get(name).unwrap_or_default();
        let mut users = Vec::from_iter(rules.users().map(Arc::as_ref));
        users.sort_by_key(|user| &user.profile().name);
        let acl = |user: &User| {
            let mut acl = user.acl();
            for policy in &mut acl.policies {
                policy.entries.retain(|entry| entry.resource.contains(filter("resourceFilter")));
            }
            acl.policies.retain(|policy| !policy.entries.is_empty());
            (!acl.policies.is_empty() && acl.subject.contains(filter("subjectFilter")))
                .then_some(acl)
        };
        let found = match request.head.code {
            AUTH_GET_USER => rules.user(subject(request)?).map(|user| body::encode(&user.info())),
            AUTH_GET_ACL => {
                rules.user(subject(request)?).and_then(|it| acl(it)).map(|it| body::encode(&it))
            }
            AUTH_LIST_USER => {
                users.retain(|user| user.profile().name.contains(filter("filter")));
                listed(&Vec::from_iter(users.into_iter().map(User::info)))
            }
            _ => listed(&Vec::from_iter(users.into_iter().filter_map(acl))),
        };
        Ok(success(request).with_body(found.unwrap_or_default()))
    }
}

fn listed(items: &[impl serde::Serialize]) -> Option<Vec<u8>> {
    (!items.is_empty()).then(|| body::encode(items))
}

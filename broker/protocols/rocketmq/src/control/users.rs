//! RocketMQ 5's requests about users and their policies.

use std::sync::Arc;

use ringmq_access::info::{AclInfo, USER_PREFIX, UserInfo};
use ringmq_access::{Entry as Rule, Profile, Resource, Secret, User};
use ringmq_control::Control;
use ringmq_engine::{ClientId, Error, ErrorKind};
use ringmq_records::Excerpt;
use ringmq_remoting::code::request::*;
use ringmq_remoting::{Command, Decoder, access, body};

use super::{Answer, json, master, success};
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

fn no_user(name: &str) -> Error {
    Error::invalid(format!(
        "there is no user {} on this broker; create it first",
        Excerpt::of(name)
    ))
}

/// What the request makes of a user. `None` is one that does not exist.
fn changed(
    request: &Command,
    name: &str,
    current: Option<&Profile>,
) -> Result<Option<Profile>, Error> {
    let existing = || current.cloned().ok_or_else(|| no_user(name));
    let profile = match request.head.code {
        code @ (AUTH_CREATE_USER | AUTH_UPDATE_USER) => {
            // The parser's words might quote the secret.
            let info: UserInfo =
                body::decode(&request.body).map_err(|_| Error::invalid("the body is no user"))?;
            let mut profile = match code {
                AUTH_CREATE_USER => Profile::new(name, Secret::new("")),
                _ => existing()?,
            };
            profile.update(&info).map_err(Error::invalid)?;
            // The same again is no error: `mqadmin` asks the master and each of its slaves.
            if let Some(current) = current.filter(|_| code == AUTH_CREATE_USER) {
                profile.entries.clone_from(&current.entries);
                if profile != *current {
                    return Err(Error::invalid(format!(
                        "the user {name} exists already; update it instead"
                    )));
                }
            }
            profile
        }
        AUTH_DELETE_ACL => {
            let Ok(mut profile) = existing() else { return Ok(None) };
            let resource = request
                .optional::<&str>("resource")
                .map_err(|why| ErrorKind::Other.because(why))?
                .map(str::parse::<Resource>);
            let resource = resource.transpose().map_err(Error::invalid)?;
            let is_default = Rule::names_default(request.get("policyType").unwrap_or_default());
            let is_default = is_default.map_err(Error::invalid)?;
            let stays = |rule: &Rule| {
                resource
                    .as_ref()
                    .is_some_and(|it| rule.resource != *it || rule.is_default != is_default)
            };
            profile.entries.retain(stays);
            profile
        }
        _ => {
            let acl: AclInfo =
                body::decode(&request.body).map_err(|why| ErrorKind::Other.because(why))?;
            let rules = Rule::read_all(&acl.policies);
            let (rules, mut profile) = (rules.map_err(Error::invalid)?, existing()?);
            if rules.is_empty() {
                return Err(Error::invalid("the policy has no entries; name a resource"));
            }
            profile.set_entries(rules);
            profile
        }
    };
    profile.check().map(|()| Some(profile)).map_err(Error::invalid)
}

pub(super) async fn change(control: &Control, asker: ClientId, request: &Command) -> Answer {
    let name = subject(request)?;
    Profile::check_name(name).map_err(Rejection::invalid)?;
    match request.head.code {
        _ if control.shared.is_copy => master::forward(&control.shared, request).await?,
        AUTH_DELETE_USER => control.policy.delete_user(asker, name).await?,
        _ => control.policy.change_user(asker, name, |it| changed(request, name, it)).await?,
    }
    Ok(success(request))
}

/// Tells a name server, which knows no users, whose a request is.
pub(super) fn vouch(control: &Control, request: &Command) -> Answer {
    let client = request.required::<&str>("client")?.parse().map_err(Rejection::invalid)?;
    let (rules, mut decoder) = (control.shared.security.rules.load(), Decoder::new());
    let frame = decoder.decode(&request.body).map_err(Rejection::invalid)?;
    // The refusal is the name server's to record.
    let who = access::identify(&rules, &frame, client).map_err(Rejection::forbidden)?;
    let catalog = control.shared.catalog();
    json(request, &access::voucher(&who, &rules, &frame, &|alias| catalog.behind_alias(alias)))
}

/// As in RocketMQ, there is no body if nothing is found. Unlike there, no secret is shown.
pub(super) fn show(control: &Control, request: &Command) -> Answer {
    let rules = control.shared.security.rules.load();
    let filter = |name| request.get(name).unwrap_or_default();
    let mut users = Vec::from_iter(rules.users().map(Arc::as_ref));
    users.sort_by_key(|user| &user.profile().name);
    let acl = |user: &User| {
        let mut acl = user.acl();
        for policy in &mut acl.policies {
            policy.entries.retain(|entry| entry.resource.contains(filter("resourceFilter")));
        }
        acl.policies.retain(|policy| !policy.entries.is_empty());
        (!acl.policies.is_empty() && acl.subject.contains(filter("subjectFilter"))).then_some(acl)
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

fn listed(items: &[impl serde::Serialize]) -> Option<Vec<u8>> {
    (!items.is_empty()).then(|| body::encode(items))
}

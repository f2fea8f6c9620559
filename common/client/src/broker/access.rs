//! A broker's users, policies and quotas.

use ringmq_access::info::{AclInfo, UserInfo};
use ringmq_cluster::quota::Usage;
use ringmq_remoting::code::request::{AUTH_LIST_ACL, AUTH_LIST_USER, GET_USAGE};
use ringmq_remoting::{Command, body};
use serde::de::DeserializeOwned;

use super::Broker;
use crate::Result;

impl Broker {
    pub async fn users(&self) -> Result<Vec<UserInfo>> {
        self.list(AUTH_LIST_USER).await
    }

    pub async fn policies(&self) -> Result<Vec<AclInfo>> {
        self.list(AUTH_LIST_ACL).await
    }

    /// Only ringmq knows this request.
    pub async fn usage(&self) -> Result<Vec<Usage>> {
        self.list(GET_USAGE).await
    }

    async fn list<T: DeserializeOwned>(&self, code: i32) -> Result<Vec<T>> {
        let answer = self.call(Command::request(code)).await?;
        Ok(if answer.body.is_empty() { Vec::new() } else { body::decode(&answer.body)? })
    }
}

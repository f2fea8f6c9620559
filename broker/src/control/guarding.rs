//! Keeping the data threads' rules and quotas up to date, and the audit log.

use std::net::SocketAddr;
use std::sync::Arc;

use ringmq_access::Identity;
use ringmq_remoting::{Command, Decoder, access, body};

use super::{Answer, Control, success};
use crate::catalog::{Catalog, Entry};
use crate::mail::Peer;
use crate::rejection::{Cause, Rejection};

/// Who has made a request.
pub(super) struct Asker {
    pub peer: Peer,
    pub address: SocketAddr,
    pub who: Identity<'static>,
}

impl Control {
    /// Serves a request that has passed the gate.
    pub(super) async fn serve_and_audit(&self, asker: &Asker, request: &Command) -> Answer {
        let (warden, code) = (&self.shared.warden, request.head.code);
        let allowed = match access::is_decided_by_body(code) {
            true => access::authorize(&asker.who, &warden.rules.load(), &request.as_frame()),
            false => Ok(()),
        };
        let answer = match allowed {
            Ok(()) => match self.await_replicas_for(code).await {
                Ok(()) => self.serve(asker, request).await,
                Err(rejection) => Err(rejection),
            },
            Err(denial) => Err(denial.into()),
        };
        let (event, user) =
            (|| access::audit_event(&request.as_frame(), asker.address), Some(asker.who.name()));
        match &answer {
            Err(Rejection { cause: Cause::Denied, remark, .. }) => {
                warden.audit.refusal_for(event, user, remark)
            }
            _ if access::is_change(code) && warden.audit.takes_change_by(&asker.who) => {
                warden.audit.change(event(), user, answer.as_ref().err().map(|it| &*it.remark));
            }
            _ => {}
        }
        answer
    }

    /// Tells a name server, which knows no users, whose a request is.
    pub(super) fn vouch(&self, request: &Command) -> Answer {
        let client = request.required::<&str>("client")?.parse().map_err(Rejection::invalid)?;
        let (rules, mut decoder) = (self.shared.warden.rules.load(), Decoder::new());
        let frame = decoder.decode(&request.body).map_err(Rejection::invalid)?;
        // The refusal is the name server's to record.
        let who = access::identify(&rules, &frame, client).map_err(Rejection::forbidden)?;
        Ok(success(request).with_body(body::encode(&access::voucher(&who, &rules, &frame))))
    }

    /// Stores the entry that `plan` makes, if any. It is in force on every thread by the answer.
    pub(super) async fn register(
        &self,
        asker: &Asker,
        request: &Command,
        plan: impl FnOnce(&Catalog) -> Result<Option<Entry>, Rejection>,
    ) -> Answer {
        if self.shared.is_copy {
            return self.ask_master(request).await;
        }
        let _turn = self.editor.lock().await;
        if let Some(entry) = plan(&self.catalog())? {
            self.catalog().room_for_entry(&entry)?;
            if matches!(entry, Entry::User(..)) {
                crate::warden::keep_store_private(&self.shared.config);
            }
            let (key, value) = entry.encode();
            self.put_row(key, value).await?;
            self.publish(|catalog| catalog.register(entry));
            self.renew_gates(Some(asker.peer)).await;
        }
        Ok(success(request))
    }

    /// `mqadmin` sends such changes to slaves too. One that is cut off may not know that the
    /// asker's key has been revoked, so it passes nothing on.
    async fn ask_master(&self, request: &Command) -> Answer {
        let source = self.report.borrow().source.clone();
        let Some(master) = source.filter(|it| it.broker_id == 0 && it.is_in_sync) else {
            return Err(Rejection::system(
                "this slave is not in step with a master; ask the master",
            ));
        };
        let warden = &self.shared.warden;
        let credentials = warden.dialer.credentials.clone().filter(|_| warden.rules.load().is_on());
        let call = async {
            let connection =
                warden.dialer.signing_with(credentials).connect(&master.address).await?;
            ringmq_client::Broker::from(connection).call(request.clone()).await
        };
        match call.await {
            Ok(_) => Ok(success(request)),
            Err(ringmq_client::Error::Refused { code, remark, .. }) => {
                Err(Rejection::new(code, remark))
            }
            Err(error) => Err(Rejection::system(error)),
        }
    }

    /// For the ACL files, and on a slave for the rows that come from its master.
    pub(super) async fn follow_rules(&self) {
        let mut accounts = self.shared.warden.accounts.clone();
        loop {
            self.renew_gates(None).await;
            tokio::select! {
                Ok(()) = accounts.changed() => {}
                () = self.registry_changed.notified() => {}
            }
        }
    }

    async fn renew_gates(&self, spared: Option<Peer>) {
        let (shared, catalog) = (&self.shared, self.catalog());
        shared.warden.renew_rules(&shared.config, &catalog);
        shared.quotas.store(Arc::new(shared.quotas.load().renewed(&catalog)));
        self.tell_gates(spared).await;
    }

    pub(super) async fn tell_gates(&self, spared: Option<Peer>) {
        let tell = |thread| {
            let spared =
                spared.filter(|it| usize::from(it.thread) == thread).map(|it| it.connection);
            self.shared.on_thread(thread, move |worker| worker.renew_gate(spared))
        };
        for told in Vec::from_iter((0..self.shared.threads.len()).map(tell)) {
            let _ = told.await;
        }
    }
}

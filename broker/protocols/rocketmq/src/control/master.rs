//! Passing a change of users or quotas from a slave to its master, as `mqadmin` sends it to both.

use ringmq_control::Shared;
use ringmq_remoting::Command;

use crate::rejection::Rejection;

/// A slave that is cut off may not know that the asker's key has been revoked, so it passes
/// nothing on.
pub(super) async fn forward(shared: &Shared, request: &Command) -> Result<(), Rejection> {
    let source = shared.report.borrow().source.clone();
    let Some(master) = source.filter(|it| it.broker_id == 0 && it.is_in_sync) else {
        return Err(Rejection::system("this slave is not in step with a master; ask the master"));
    };
    let (dialer, rules) = (&shared.security.dialer, &shared.security.rules);
    let credentials = dialer.credentials.clone().filter(|_| rules.load().is_on());
    let call = async {
        let connection = dialer.signing_with(credentials).connect(&master.address).await?;
        ringmq_client::Broker::from(connection).call(request.clone()).await
    };
    match call.await {
        Ok(_) => Ok(()),
        Err(ringmq_client::Error::Refused { code, remark, .. }) => {
            Err(Rejection::new(code, remark))
        }
        Err(error) => Err(Rejection::system(error)),
    }
}

//! `tarn serve`.

use std::io::Write;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::flags::{ADMIN_PASSWORD, advertised, cluster_credentials, secret};
use super::signals::Signals;
use crate::auth::ADMIN;
use crate::catalog::DEFAULT_CATALOG;
use crate::cluster::host_name;
use crate::config::Config;
use crate::error::Result;
use crate::server::{Addresses, Server};
use crate::sql::{Engine, Session};

/// What is there from an earlier start is kept.
async fn set_up_demo(engine: &Arc<Engine>) -> Result<()> {
    let session = Session::open(engine, ADMIN, ADMIN, None)?;
    for statement in session.parse(include_str!("demo.sql").into()).await? {
        session.execute(&statement, Vec::new()).await?;
    }
    Ok(())
}

pub async fn serve(config: &Config, has_demo: bool) -> Result<()> {
    let signals = Signals::catch()?;
    let engine = Engine::open(config).await?;
    if let Some(password) = secret(ADMIN_PASSWORD)? {
        engine
            .auth
            .set_admin_password(&password)
            .await
            .map_err(|error| error.context(ADMIN_PASSWORD))?;
    }
    let server = Server::bind(config, engine.auth.is_on().await?).await?;
    cluster_credentials()?.into_iter().for_each(|it| engine.workers.admit(it));
    if has_demo {
        set_up_demo(&engine).await.map_err(|error| error.context("--demo"))?;
    }
    let (grpc, web) =
        if config.tls_cert.is_some() { ("grpc+tls", "https") } else { ("grpc", "http") };
    let Addresses { pg, flight, http } = server.addresses()?;
    let own = match http.ip().is_unspecified() {
        true => format!("{}:{}", host_name(), http.port()),
        false => http.to_string(),
    };
    engine.servers.set_address(advertised(config, own)?.into());
    tracing::info!(%pg, %flight, %http, data_dir = %config.data_dir.display(), "ready");
    if cfg!(debug_assertions) {
        tracing::warn!(
            "this is a debug build, which is many times slower than one made with --release"
        );
    }
    let banner = format!(
        "Tarn {} is ready.\n  Postgres    {pg}\n  Flight SQL  {grpc}://{flight}\n  HTTP        {web}://{http}\n\n  \
         psql -h {} -p {} -U admin {DEFAULT_CATALOG}\n",
        env!("CARGO_PKG_VERSION"),
        pg.ip(),
        pg.port(),
    );
    // A server is of use even if nothing reads its output.
    std::io::stdout().write_all(banner.as_bytes()).ok();

    let stop = CancellationToken::new();
    let messages = [
        "stopping once running statements end; signal again to cancel them",
        "cancelling running statements",
    ];
    let served = tokio::select! {
        served = server.run(engine.clone(), stop.clone()) => served,
        () = signals.twice(&stop, messages) => Ok(()),
    };
    engine.close().await;
    tracing::info!("stopped");
    served
}

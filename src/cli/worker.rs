//! `tarn worker`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use url::Url;
use uuid::Uuid;

use super::flags::{CLUSTER_TOKEN, Role, WorkerFlags, advertised, cluster_credentials};
use super::signals::Signals;
use crate::catalog::http::{self, Http};
use crate::cluster::{Links, Load, Member, host_name, process_name};
use crate::config::Config;
use crate::error::Result;
use crate::exec::{Executor, Host};
use crate::iceberg::Io;
use crate::iceberg::portable::Opener;
use crate::server::WorkerListener;
use crate::sql::OwnRuntime;
use crate::storage::{DiskCache, Storage};
use crate::worker::Worker;

/// This machine's address on the way to `server`. Nothing is sent.
fn address_towards(server: &Url) -> Result<IpAddr> {
    let route = || {
        let to = server.socket_addrs(|| None)?.into_iter().min_by_key(SocketAddr::is_ipv6);
        let to = to.ok_or(std::io::ErrorKind::NotFound)?;
        let any = if to.is_ipv4() {
            IpAddr::from(Ipv4Addr::UNSPECIFIED)
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let socket = UdpSocket::bind((any, 0))?;
        socket.connect(to).and_then(|()| socket.local_addr())
    };
    let unknown = |error| err!(Config, "--join: there is no way to {server}: {error}");
    Ok(route().map_err(unknown)?.ip())
}

/// Also gives the URL at which others reach it.
async fn listen(
    flags: &WorkerFlags,
    config: &Config,
    server: &Url,
) -> Result<(WorkerListener, Url)> {
    let address =
        flags.listen.map_or_else(|| address_towards(server).map(|ip| (ip, 0).into()), Ok)?;
    let listener = WorkerListener::bind(address, config).await?;
    let mut own = listener.address()?;
    if own.ip().is_unspecified() && config.advertise.is_none() {
        own.set_ip(address_towards(server)?);
    }
    Ok((listener, advertised(config, own)?))
}

pub async fn work(flags: &WorkerFlags, config: &Config) -> Result<()> {
    let signals = Signals::catch()?;
    let credentials = cluster_credentials()?
        .ok_or_else(|| err!(Config, "a worker needs the server's {CLUSTER_TOKEN}"))?;
    let server = http::url(&flags.join, "--join")?;
    let (listener, address) = listen(flags, config, &server).await?;
    let (threads, scratch, storage) =
        (config.threads(), tempfile::tempdir()?, Arc::new(Storage::new(&config.storage)?));
    let disk_cache = DiskCache::open(&scratch.path().join("cache"), config.disk_cache.as_u64())?;
    let opener = Opener::new(
        Io::new(storage.clone(), config.cache_size.as_u64()).with_disk_cache(disk_cache),
    );
    let executor =
        Executor::new(threads, config.memory_limit()?, None, config.data_cache()?, scratch.path())?;
    let runtimes = (OwnRuntime::for_statements(threads)?, OwnRuntime::for_optimizing(threads)?);
    let (executor, links) =
        (Arc::new(executor), Links::new(credentials.clone(), config.cluster.lease()));
    let host =
        || Host::new(executor.clone(), opener.clone(), links, address, runtimes.0.handle().clone());
    let host = flags.roles.contains(&Role::Query).then(host).map(Arc::new);
    let member = Member {
        id: Uuid::new_v4(),
        name: process_name(),
        host: host_name(),
        architecture: std::env::consts::ARCH.into(),
        address: host.as_ref().map(|host| host.address.to_string()),
        group: flags.roles.contains(&Role::Optimize).then(|| flags.group.clone()),
        threads: executor.threads(),
        memory_limit: executor.memory_limit,
        started_micros: chrono::Utc::now().timestamp_micros(),
        is_draining: false,
        load: Load::default(),
    };
    let (http, runtime, is_ready) =
        (Http::new(&storage)?, runtimes.1.handle().clone(), false.into());
    let worker = Arc::new(Worker {
        server,
        http,
        credentials,
        member,
        opener,
        executor,
        host,
        runtime,
        is_ready,
    });
    let stop = CancellationToken::new();
    let messages =
        ["leaving once running statements end; signal again to leave now", "leaving now"];
    let outcome = tokio::select! {
        outcome = worker.clone().run(stop.clone()) => outcome,
        outcome = listener.serve(worker) => outcome,
        () = signals.twice(&stop, messages) => Ok(()),
    };
    // To a reader, tasks that are dropped with their runtime look as if they had given all their
    // rows. So the runtimes last as long as the process, and readers see its connections break.
    std::mem::forget(runtimes);
    outcome
}

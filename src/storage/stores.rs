//! From a location's scheme and the options, with Iceberg's names for them, to an object store.

use std::sync::Arc;
use std::time::Duration;

use hdfs_native_object_store::HdfsObjectStoreBuilder;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use object_store::{BackoffConfig, ObjectStore, RetryConfig, StaticCredentialProvider};
use url::Url;

use super::{Connections, Options, aws};
use crate::error::Result;

const OPTIONS: &str = "s3.endpoint s3.region s3.access-key-id s3.secret-access-key s3.session-token \
    s3.path-style-access s3.anonymous s3.sse.type s3.sse.key \
    client.region client.access-key-id client.secret-access-key client.session-token \
    client.access-key-secret client.security-token \
    oss.endpoint oss.region oss.access-key-id oss.access-key-secret oss.security-token \
    gcs.service.host gcs.oauth2.token gcs.credentials-key gcs.credentials-path gcs.no-auth \
    adls.endpoint adls.account-name adls.account-key adls.auth.shared-key.account.name \
    adls.auth.shared-key.account.key adls.sas-token adls.token adls.client-id adls.client-secret \
    adls.tenant-id storage.max-retries";

/// Those that say which service a location is in.
pub const ENDPOINTS: [&str; 4] =
    ["s3.endpoint", "oss.endpoint", "gcs.service.host", "adls.endpoint"];

pub fn is_option(key: &str) -> bool {
    OPTIONS.split(' ').any(|known| known == key)
        || ["hadoop.", "adls.sas-token."].iter().any(|prefix| key.starts_with(prefix))
}

/// `authority` is what stands between `://` and the path. Nothing is contacted yet.
pub fn open(
    scheme: &str,
    authority: &str,
    options: &Options,
    connections: &Connections,
) -> Result<Arc<dyn ObjectStore>> {
    let store = Store { authority, options, connections: connections.clone() };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._@:".contains(c);
    if !authority.chars().all(is_plain) || (authority.is_empty() && scheme != "hdfs") {
        bail!(InvalidArgument, "\"{authority}\" is not the name of a bucket or a host");
    }
    match scheme {
        "s3" => store.s3(false),
        "oss" => store.s3(true),
        "gs" => store.gcs(),
        "abfss" | "wasbs" => store.azure(),
        "hdfs" | "viewfs" => store.hdfs(scheme),
        _ => bail!(
            Unsupported,
            "the scheme {scheme}:// is not supported; for a copied table, map its prefix in [storage.path_map]"
        ),
    }
}

struct Store<'a> {
    authority: &'a str,
    options: &'a Options,
    connections: Connections,
}

impl Store<'_> {
    fn retry(&self) -> Result<RetryConfig> {
        Ok(RetryConfig {
            backoff: BackoffConfig { max_backoff: Duration::from_secs(5), ..Default::default() },
            max_retries: self.options.parse("storage.max-retries")?.unwrap_or(10),
            ..RetryConfig::default()
        })
    }

    /// Hadoop's settings leave the scheme out.
    fn endpoint(&self, keys: &[&str], variables: &[&str]) -> Result<Option<Url>> {
        let parse = |text: &str| {
            let scheme = if text.contains("://") { "" } else { "https://" };
            let url = Url::parse(&format!("{scheme}{text}")).ok();
            url.filter(|url| matches!(url.scheme(), "http" | "https"))
                .ok_or_else(|| err!(InvalidArgument, "the endpoint '{text}' is not an HTTP URL"))
        };
        let from_variable = variables.iter().find_map(|name| aws::variable(name));
        self.options.first(keys).or(from_variable.as_deref()).map(parse).transpose()
    }

    fn s3(self, is_oss: bool) -> Result<Arc<dyn ObjectStore>> {
        let (options, bucket, own) = (self.options, self.authority, usize::from(!is_oss));
        let variables: &[&str] =
            if is_oss { &[] } else { &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"] };
        let mut endpoint = self.endpoint(&["oss.endpoint", "s3.endpoint"][own..], variables)?;
        if is_oss && endpoint.is_none() {
            bail!(InvalidArgument, "oss:// needs the option 'oss.endpoint'");
        }
        let by_path = options.parse("s3.path-style-access")?.unwrap_or(!is_oss);
        if let Some(url) = endpoint.as_mut().filter(|_| !by_path) {
            url.set_host(Some(&format!("{bucket}.{}", url.host_str().unwrap_or_default())))
                .map_err(|_| {
                    err!(InvalidArgument, "this endpoint needs 's3.path-style-access'='true'")
                })?;
        }
        let mut store = AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            .with_region(aws::region(options, &["oss.region", "s3.region"][own..]))
            .with_virtual_hosted_style_request(!by_path)
            .with_client_options(Connections::options())
            .with_retry(self.retry()?);
        if let Some(url) = endpoint {
            store = store
                .with_config(AmazonS3ConfigKey::S3Endpoint, url.as_str().trim_end_matches('/'));
        }
        store = match options.parse("s3.anonymous")? {
            Some(true) => store.with_skip_signature(true),
            _ => store.with_credentials(aws::credentials(
                options,
                &["oss", "s3"][own..],
                &self.connections,
            )?),
        };
        let (key, encryption) =
            (|| options.require("s3.sse.key"), "aws_server_side_encryption".parse()?);
        store = match options.parse::<String>("s3.sse.type")?.as_deref() {
            None | Some("none") => store,
            Some("s3") => store.with_config(encryption, "AES256"),
            Some("kms") if key().is_err() => store.with_config(encryption, "aws:kms"),
            Some("kms") => store.with_sse_kms_encryption(key()?),
            Some("dsse-kms") => store.with_dsse_kms_encryption(key()?),
            Some(other) => bail!(
                InvalidArgument,
                "'s3.sse.type' is '{other}'; Tarn knows none, s3, kms and dsse-kms"
            ),
        };
        Ok(Arc::new(store.with_http_connector(self.connections).build()?))
    }

    fn gcs(self) -> Result<Arc<dyn ObjectStore>> {
        let has_key =
            self.options.first(&["gcs.credentials-key", "gcs.credentials-path"]).is_some();
        let start = if has_key {
            GoogleCloudStorageBuilder::new
        } else {
            GoogleCloudStorageBuilder::from_env
        };
        let mut store = start()
            .with_bucket_name(self.authority)
            .with_client_options(Connections::options())
            .with_retry(self.retry()?);
        if let Some(url) = self.endpoint(&["gcs.service.host"], &[])? {
            store = store.with_base_url(url.as_str().trim_end_matches('/'));
        }
        // Some calls ask for credentials even when they are not to sign.
        let is_anonymous = self.options.parse("gcs.no-auth")? == Some(true);
        if let Some(token) = self.options.get("gcs.oauth2.token").or(is_anonymous.then_some("")) {
            let token = StaticCredentialProvider::new(GcpCredential { bearer: token.into() });
            store = store.with_credentials(Arc::new(token)).with_skip_signature(is_anonymous);
        } else if let Some(key) = self.options.get("gcs.credentials-key") {
            store = store.with_service_account_key(key);
        } else if let Some(path) = self.options.get("gcs.credentials-path") {
            store = store.with_service_account_path(path);
        }
        Ok(Arc::new(store.with_http_connector(self.connections).build()?))
    }

    fn azure(self) -> Result<Arc<dyn ObjectStore>> {
        let (container, host) = self.authority.split_once('@').unwrap_or((self.authority, ""));
        let named = self.options.first(&["adls.auth.shared-key.account.name", "adls.account-name"]);
        let Some(account) = host.split('.').next().filter(|name| !name.is_empty()).or(named) else {
            bail!(
                InvalidArgument,
                "an Azure location starts with CONTAINER@ACCOUNT.dfs.core.windows.net"
            );
        };
        let tokens = [host, account].map(|name| format!("adls.sas-token.{name}"));
        let others: [(&[&str], AzureConfigKey); 5] = [
            (&["adls.auth.shared-key.account.key", "adls.account-key"], AzureConfigKey::AccessKey),
            (&["adls.token"], AzureConfigKey::Token),
            (&["adls.client-id"], AzureConfigKey::ClientId),
            (&["adls.client-secret"], AzureConfigKey::ClientSecret),
            (&["adls.tenant-id"], AzureConfigKey::AuthorityId),
        ];
        // As in Java, a SAS token comes first: the key may be another account's. The library takes it last.
        let options = self.options;
        let login: Vec<_> = match options.first(&[&*tokens[0], &*tokens[1], "adls.sas-token"]) {
            Some(token) => vec![(AzureConfigKey::SasKey, token)],
            None => others
                .into_iter()
                .filter_map(|(keys, setting)| Some((setting, options.first(keys)?)))
                .collect(),
        };
        // A login in the environment would win over some in the options.
        let start = if login.is_empty() {
            MicrosoftAzureBuilder::from_env
        } else {
            MicrosoftAzureBuilder::new
        };
        let mut store = start()
            .with_account(account)
            .with_container_name(container)
            .with_client_options(Connections::options())
            .with_retry(self.retry()?);
        if let Some(url) = self.endpoint(&["adls.endpoint"], &[])? {
            store = store.with_endpoint(url.as_str().trim_end_matches('/').into());
        } else if host.contains('.') {
            store = store.with_endpoint(format!("https://{}", host.replacen(".dfs.", ".blob.", 1)));
        }
        for (setting, value) in login {
            store = store.with_config(setting, value);
        }
        Ok(Arc::new(store.with_http_connector(self.connections).build()?))
    }

    fn hdfs(self, scheme: &str) -> Result<Arc<dyn ObjectStore>> {
        let mut store = HdfsObjectStoreBuilder::new()
            .with_config(self.options.under("hadoop."))
            .with_io_runtime(self.connections.runtime);
        // With no host, it is Hadoop's default file system.
        if !self.authority.is_empty() {
            store = store.with_url(format!("{scheme}://{}", self.authority));
        }
        Ok(Arc::new(store.build()?))
    }
}

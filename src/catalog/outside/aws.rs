//! Calls to an AWS service that speaks JSON.

use std::sync::Arc;

use serde_json::Value as Json;

use super::http::{Effect, Http, Reply};
use crate::error::Result;
use crate::storage::{Storage, aws};

pub struct Service {
    http: Http,
    endpoint: String,
    /// What stands before an action's name.
    target: &'static str,
    json_version: &'static str,
}

impl Service {
    pub fn new(
        storage: &Arc<Storage>,
        name: &'static str,
        target: &'static str,
        json_version: &'static str,
    ) -> Result<Self> {
        let options = storage.options();
        let region = aws::region(options, &[&format!("{name}.region")]);
        let variables =
            [format!("AWS_ENDPOINT_URL_{}", name.to_uppercase()), "AWS_ENDPOINT_URL".into()];
        let endpoint = (options.get(&format!("{name}.endpoint")).map(String::from))
            .or_else(|| variables.iter().find_map(|name| aws::variable(name)))
            .unwrap_or_else(|| format!("https://{name}.{region}.amazonaws.com"));
        let endpoint = super::http::url(&endpoint, &format!("{name}.endpoint"))?.into();
        Ok(Self {
            http: Http::new(storage)?.signed(name, name, &region),
            endpoint,
            target,
            json_version,
        })
    }

    pub async fn call(&self, action: &str, body: &Json, effect: Effect) -> Result<Reply> {
        let request = http::Request::post(&self.endpoint)
            .header("content-type", format!("application/x-amz-json-{}", self.json_version))
            .header("x-amz-target", format!("{}.{action}", self.target));
        self.http.send(request, body.to_string().into(), effect).await
    }

    /// `None` if the service answers with the exception `missing`.
    pub async fn read(&self, action: &str, body: &Json, missing: &str) -> Result<Option<Json>> {
        let reply = self.call(action, body, Effect::None).await?;
        if !reply.status.is_success() && reply.exception() == missing {
            return Ok(None);
        }
        reply.accepted()?.json().map(Some)
    }

    /// The items of `list` on every page. A page's `next` goes into the following request as `from`.
    pub async fn read_all(
        &self,
        action: &str,
        mut body: Json,
        [list, next, from]: [&str; 3],
    ) -> Result<Vec<Json>> {
        let mut all = Vec::new();
        while let Some(mut page) = self.read(action, &body, "EntityNotFoundException").await? {
            all.extend_from_slice(super::items(&page[list]));
            if page[next].is_null() || page[next] == body[from] {
                break;
            }
            body[from] = page[next].take();
        }
        Ok(all)
    }
}

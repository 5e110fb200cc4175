use super::*;
use bytes::Bytes;
impl Management {
    async fn open(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Bytes,
    ) -> anyhow::Result<Result<kube::client::Body, Status>> {
        let request =
            Request::builder().method(method).uri(path).header(CONTENT_TYPE, content_type).body(body.into())?;
        let (head, body) = self.client.send(request).await?.into_parts();
        if head.status.is_success() {
            Ok(Ok(body))
        } else {
            Ok(Err(serde_json::from_slice(&body.collect().await?.to_bytes())?))
        }
    }
    async fn whole(&self, method: Method, path: &str, content_type: &str, body: Bytes) -> Answer {
        match self.open(method, path, content_type, body).await? {
            Ok(body) => Ok(Ok(serde_json::from_slice(&body.collect().await?.to_bytes())?)),
            Err(status) => Ok(Err(status)),
        }
    }
    pub async fn download(&self, path: &str) -> anyhow::Result<kube::client::Body> {
        Ok(self.open(Method::GET, path, JSON, Bytes::new()).await??)
    }
    pub async fn upload(&self, path: &str, piece: Bytes) -> Answer {
        self.whole(Method::POST, path, "application/octet-stream", piece).await
    }
    pub async fn patch(&self, name: &str, patch: &Value) -> Answer {
        let path = format!("/apis/{API_VERSION}/tenants{}?fieldManager=lodger", path_of(name));
        self.whole(Method::PATCH, &path, "application/merge-patch+json", patch.to_string().into()).await
    }
}

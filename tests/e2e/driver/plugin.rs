//! The provider's executable, started and called as a CLI does it, with values as JSON.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, LazyLock, Mutex};

use base64::Engine;
use hyper_util::rt::TokioIo;
use rcgen::{CertifiedKey, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Map, Value};
use tokio::sync::OnceCell;
use tonic::transport::{Channel, Endpoint};

use self::proto::{ChangeRequest, Diagnostic, DynamicValue};

#[allow(dead_code, clippy::all, reason = "generated")]
mod proto {
    tonic::include_proto!("tfplugin6");
}

/// Stands for a value that only the apply will know.
pub const UNKNOWN: &str = "\0unknown";

static IDENTITY: LazyLock<CertifiedKey<KeyPair>> =
    LazyLock::new(|| rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());
static SCHEMA: OnceCell<proto::SchemaReply> = OnceCell::const_new();

/// A state, or a plan for one, with its private data.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object {
    pub value: Value,
    pub private: Vec<u8>,
}

/// A provider process, which is killed when this is dropped.
pub struct Process(Mutex<Child>);

impl Process {
    pub fn kill(&self) {
        self.0.lock().unwrap().kill().unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        self.0.get_mut().unwrap().wait().unwrap();
    }
}

/// A configured provider. An error is the text of its diagnostics, or says that it has died.
pub struct Plugin {
    pub process: Arc<Process>,
    channel: Channel,
    /// Each warning so far.
    pub warnings: Mutex<Vec<String>>,
}

impl Plugin {
    pub async fn start(environment: Vec<(String, String)>, directory: &Path) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_terraform-provider-talos"));
        command.env_clear().envs(environment).env("TMPDIR", directory).envs([
            ("TF_PLUGIN_MAGIC_COOKIE", "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2"),
            ("PLUGIN_PROTOCOL_VERSIONS", "6"),
            ("PLUGIN_CLIENT_CERT", &IDENTITY.cert.pem()),
        ]);
        let log = if std::env::var_os("TF_LOG").is_some() { Stdio::inherit() } else { Stdio::null() };
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let handshake = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (process, channel) = (Arc::new(Process(Mutex::new(child))), connect(&handshake).await);
        let plugin = Self { process, channel, warnings: Mutex::default() };

        let schema = SCHEMA.get_or_try_init(|| plugin.call("GetProviderSchema", proto::Empty {})).await.unwrap();
        let config = encode(&complete(attributes(schema.provider.as_ref().unwrap()), &Map::new().into()));
        let reply: proto::DiagnosticsReply =
            plugin.call("ConfigureProvider", proto::ConfigureRequest { config }).await.unwrap();
        passed(&reply.diagnostics).unwrap();
        plugin
    }

    /// What the CLI does on Ctrl-C, once this is polled.
    pub fn stop(&self) -> impl Future<Output = ()> + Send + 'static {
        let copy = Self { process: self.process.clone(), channel: self.channel.clone(), warnings: Mutex::default() };
        async move { drop(copy.call::<_, proto::Empty>("StopProvider", proto::Empty {}).await) }
    }

    /// The arguments of a type.
    pub fn arguments(kind: &str) -> Vec<String> {
        let all = attributes(&SCHEMA.get().unwrap().resources[kind]).iter();
        all.filter(|each| each.required || each.optional).map(|each| each.name.clone()).collect()
    }

    pub async fn import(&self, kind: &str, id: &str) -> Result<Object, String> {
        let request = proto::ImportRequest { type_name: kind.into(), id: id.into(), identity: None };
        let mut reply: proto::ImportReply = self.call("ImportResourceState", request).await?;
        passed(&reply.diagnostics)?;
        let imported = reply.resources.remove(0);
        Ok(Object { value: decode(imported.state), private: imported.private })
    }

    /// The arguments that generated HCL would have.
    pub async fn generate(&self, kind: &str, state: &Value) -> Result<Value, String> {
        let request = proto::ConfigRequest { type_name: kind.into(), config: encode(state) };
        let reply: proto::StateReply = self.call("GenerateResourceConfig", request).await?;
        passed(&reply.diagnostics).map(|()| decode(reply.state))
    }

    pub async fn read(&self, kind: &str, Object { value, private }: &Object) -> Result<Object, String> {
        let request = proto::ReadRequest { type_name: kind.into(), state: encode(value), private: private.clone() };
        let reply: proto::ReadReply = self.call("ReadResource", request).await?;
        self.note(&reply.diagnostics);
        passed(&reply.diagnostics).map(|()| Object { value: decode(reply.state), private: reply.private })
    }

    /// The planned object, and whether it replaces `prior`. A null `config` plans a destroy.
    pub async fn plan(&self, kind: &str, prior: &Object, config: &Value) -> Result<(Object, bool), String> {
        // The configuration stands in for the proposed state, of which the provider reads only whether it is null.
        let config = configuration(kind, config);
        let request = change(kind, &prior.value, &config, &config, &prior.private);
        let reply: proto::PlanReply = self.call("PlanResourceChange", request).await?;
        passed(&reply.diagnostics)?;
        self.note(&reply.diagnostics);
        Ok((Object { value: decode(reply.state), private: reply.private }, !reply.requires_replace.is_empty()))
    }

    /// The new object, which a failure may have too.
    pub async fn apply(
        &self,
        kind: &str,
        prior: &Value,
        planned: &Object,
        config: &Value,
    ) -> Result<(Object, Result<(), String>), String> {
        let request = change(kind, prior, &planned.value, &configuration(kind, config), &planned.private);
        let reply: proto::ApplyReply = self.call("ApplyResourceChange", request).await?;
        self.note(&reply.diagnostics);
        Ok((Object { value: decode(reply.state), private: reply.private }, passed(&reply.diagnostics)))
    }

    fn note(&self, diagnostics: &[Diagnostic]) {
        self.warnings
            .lock()
            .unwrap()
            .extend(diagnostics.iter().map(|each| format!("{}: {}", each.summary, each.detail)));
    }

    async fn call<Q, R>(&self, method: &str, request: Q) -> Result<R, String>
    where
        Q: prost::Message + 'static,
        R: prost::Message + Default + 'static,
    {
        // Both CLIs take replies of this size.
        let mut grpc = tonic::client::Grpc::new(self.channel.clone()).max_decoding_message_size(64 << 20);
        let path = format!("/tfplugin6.Provider/{method}");
        grpc.ready().await.map_err(|error| format!("The provider has died: {error}"))?;
        let reply = grpc.unary(tonic::Request::new(request), path.parse().unwrap(), tonic_prost::ProstCodec::default());
        reply
            .await
            .map(tonic::Response::into_inner)
            .map_err(|status| format!("The provider has died: {}", status.message()))
    }
}

async fn connect(handshake: &str) -> Channel {
    let ["1", "6", "unix", socket, "grpc", certificate] = handshake.split('|').collect::<Vec<_>>()[..] else {
        panic!("{handshake}")
    };
    let mut roots = rustls::RootCertStore::empty();
    roots.add(base64::engine::general_purpose::STANDARD_NO_PAD.decode(certificate).unwrap().into()).unwrap();
    let key = PrivatePkcs8KeyDer::from(IDENTITY.signing_key.serialize_der());
    let tls = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|tls| {
            tls.with_root_certificates(roots).with_client_auth_cert(vec![IDENTITY.cert.der().clone()], key.into())
        });
    let stream = tokio::net::UnixStream::connect(socket).await.unwrap();
    let stream =
        tokio_rustls::TlsConnector::from(Arc::new(tls.unwrap())).connect("localhost".try_into().unwrap(), stream);
    let mut stream = Some(TokioIo::new(stream.await.unwrap()));
    let once = tower::service_fn(move |_| std::future::ready(stream.take().ok_or("its socket is closed")));
    Endpoint::from_static("http://localhost").connect_with_connector(once).await.unwrap()
}

fn change(kind: &str, prior: &Value, next: &Value, config: &Value, private: &[u8]) -> ChangeRequest {
    let [prior, next, config] = [prior, next, config].map(encode);
    ChangeRequest { type_name: kind.into(), prior, next, config, private: private.to_vec() }
}

fn passed(diagnostics: &[Diagnostic]) -> Result<(), String> {
    let errors = diagnostics.iter().filter(|each| each.severity() == proto::diagnostic::Severity::Error);
    let errors = Vec::from_iter(errors.map(|each| format!("{}: {}", each.summary, each.detail)));
    if errors.is_empty() { Ok(()) } else { Err(errors.join("\n")) }
}

fn attributes(schema: &proto::Schema) -> &[proto::Attribute] {
    &schema.block.as_ref().unwrap().attributes
}

fn configuration(kind: &str, arguments: &Value) -> Value {
    complete(attributes(&SCHEMA.get().unwrap().resources[kind]), arguments)
}

/// Adds the attributes that are left out, as null.
fn complete(attributes: &[proto::Attribute], value: &Value) -> Value {
    let field = |attribute: &proto::Attribute| {
        let given = &value[&attribute.name];
        let whole = match (&attribute.nested, given) {
            (Some(nested), Value::Object(entries)) if nested.nesting() == proto::nested::Nesting::Map => {
                entries.iter().map(|(key, entry)| (key.clone(), complete(&nested.attributes, entry))).collect()
            }
            (Some(nested), _) => complete(&nested.attributes, given),
            (None, _) => given.clone(),
        };
        (attribute.name.clone(), whole)
    };
    match value {
        Value::Object(_) => attributes.iter().map(field).collect(),
        Value::Array(items) => items.iter().map(|item| complete(attributes, item)).collect(),
        _ => value.clone(),
    }
}

fn encode(value: &Value) -> Option<DynamicValue> {
    fn wire(value: &Value) -> rmpv::Value {
        match value {
            Value::Null => rmpv::Value::Nil,
            Value::Bool(flag) => (*flag).into(),
            Value::Number(number) => number.as_i64().unwrap().into(),
            Value::String(text) if text == UNKNOWN => rmpv::Value::Ext(0, vec![0]),
            Value::String(text) => text.as_str().into(),
            Value::Array(items) => rmpv::Value::Array(items.iter().map(wire).collect()),
            Value::Object(fields) => {
                rmpv::Value::Map(fields.iter().map(|(name, value)| (name.as_str().into(), wire(value))).collect())
            }
        }
    }
    let mut msgpack = Vec::new();
    rmpv::encode::write_value(&mut msgpack, &wire(value)).unwrap();
    Some(DynamicValue { msgpack })
}

fn decode(value: Option<DynamicValue>) -> Value {
    fn json(value: rmpv::Value) -> Value {
        match value {
            rmpv::Value::Nil => Value::Null,
            rmpv::Value::Boolean(flag) => flag.into(),
            rmpv::Value::Integer(number) => number.as_i64().into(),
            rmpv::Value::String(text) => text.into_str().into(),
            rmpv::Value::Ext(..) => UNKNOWN.into(),
            rmpv::Value::Array(items) => items.into_iter().map(json).collect(),
            rmpv::Value::Map(fields) => {
                fields.into_iter().map(|(name, value)| (name.as_str().unwrap().to_owned(), json(value))).collect()
            }
            other => panic!("no attribute holds {other}"),
        }
    }
    json(rmpv::decode::read_value(&mut &value.unwrap().msgpack[..]).unwrap())
}

//! Whether the exports let their holder in.

use std::time::{Duration, Instant};

use serde_json::Value;
use talos_provider::kubernetes::Client;
use talos_provider::talos::api::Dialer;
use talos_provider::talos::credentials::ClientCredentials;
use talos_provider::talos::kubeconfig::Kubeconfig;

/// A node may be in a reboot, and an API server in a restart.
const PATIENCE: Duration = Duration::from_secs(20);

/// Fails unless the kubeconfig of a `talos_kubernetes` reaches the API, and its talosconfig every node.
pub fn check(attributes: &Value) -> Result<(), String> {
    let kubeconfig = Kubeconfig::parse(attributes["kubeconfig"].as_str().unwrap().to_owned()).unwrap();
    let talosconfig: Value = serde_saphyr::from_str(attributes["talosconfig"].as_str().unwrap()).unwrap();
    let [ca, certificate, key] =
        ["ca", "crt", "key"].map(|part| talosconfig["contexts"]["prod"][part].as_str().unwrap());
    let talos = Dialer::with_credentials(&ClientCredentials::from_base64(ca, certificate, key).unwrap()).unwrap();
    let attempt = async || {
        for node in attributes["nodes"].as_array().unwrap() {
            talos.dial(node["address"].as_str().unwrap().parse().unwrap()).await.map_err(|error| error.to_string())?;
        }
        let api = Client::new(kubeconfig.server.parse().unwrap(), kubeconfig.credentials.tls_client_config().unwrap());
        api.unwrap().nodes().await.map(drop).map_err(|error| error.to_string())
    };
    let (runtime, start) =
        (tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(), Instant::now());
    loop {
        match runtime.block_on(attempt()) {
            Err(_) if start.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(100)),
            outcome => return outcome.map_err(|why| format!("locked out: {why}")),
        }
    }
}

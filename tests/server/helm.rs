//! A release's life with Helm, current and older.

use lodger_harness::tools;

use crate::{SHARED, in_project};

fn install_upgrade_roll_back_and_uninstall(program: &str) {
    if !tools::available(&[program]) {
        return;
    }
    let (tenant, chart) = (SHARED.tenant(program), in_project("tests/server/chart"));
    let client = tenant.client();
    let helm = |arguments: &str| tenant.tool(program, &format!("--namespace shop {arguments}"));
    let greeting = || client.get("/api/v1/namespaces/shop/configmaps/web").ok()["data"]["greeting"].take();
    let codes = || {
        ["api/v1/namespaces/shop/services", "apis/apps/v1/namespaces/shop/deployments"]
            .map(|collection| client.get(&format!("/{collection}/web")).code)
    };
    helm("install --create-namespace web").arg(&chart).run();
    assert_eq!(codes(), [200, 200]);
    helm("upgrade --set greeting=hi web").arg(&chart).run();
    assert_eq!(greeting(), "hi");
    helm("rollback web").run();
    assert_eq!(greeting(), "hello");
    helm("uninstall web").run();
    assert_eq!(codes(), [404, 404]);
}

#[test]
fn helm_4() {
    install_upgrade_roll_back_and_uninstall("helm");
}

#[test]
fn helm_3() {
    install_upgrade_roll_back_and_uninstall("helm-3");
}

//! Choosing among a service's entity sets.

use spile_api::{Duties, ErrorKind, TableId};
use spile_simulator::{Gateway, GatewayOptions, GatewaySwitches, Reply};

use crate::rig::{PROPERTIES, Rig, SET, configure, gateway, table};

const LIST: &str = "table.include.list";

#[tokio::test]
async fn a_set_that_is_left_out_is_not_read_and_its_subscription_is_a_leftover() {
    let rig = Rig::loaded(GatewaySwitches::default()).await;
    ["AttrOfITEMS", "TextsOfITEMS"].iter().for_each(|set| rig.gateway.define(set, 1, PROPERTIES));
    assert_eq!(rig.connector.inventory().await.unwrap().tables.len(), 3);

    let connector = configure(&rig.gateway, &[(LIST, ".*[.]attrof.*, Typo")]).unwrap();
    let inventory = connector.inventory().await.unwrap();
    assert_eq!(inventory.tables, [TableId::new(Gateway::SERVICE, "AttrOfITEMS")]);
    assert_eq!(inventory.leftovers, [table()]);
    assert_eq!(inventory.unmatched[0].message, "Typo matches no change-tracked entity set.");
    assert_eq!(connector.tools().await.unwrap().plan().await.unwrap().len(), 1);
    let maintenance = Duties { maintenance: true, ..Duties::default() };
    for (connector, stays) in [(&rig.connector, true), (&connector, false)] {
        connector.keeper().await.unwrap().tend(&maintenance).await.unwrap();
        assert_eq!(rig.gateway.is_subscribed(SET), stays);
    }

    let error = configure(&rig.gateway, &[(LIST, "Typo")]).unwrap().inventory().await.unwrap_err();
    assert_eq!(error.setting, Some(LIST));
}

#[tokio::test]
async fn a_set_that_is_left_out_needs_no_rights() {
    let gateway = gateway(GatewayOptions::default(), 0);
    gateway.define("AttrOfITEMS", 1, PROPERTIES);
    gateway.intercept(|request| {
        let is_denied = request.path.last()?.contains(SET);
        is_denied.then(|| Reply::new(403, "text/plain", "No authorization"))
    });
    let connector = configure(&gateway, &[(LIST, ".*AttrOfITEMS")]).unwrap();
    assert_eq!(connector.inventory().await.unwrap().leftovers, []);
    connector.keeper().await.unwrap().tend(&Duties::default()).await.unwrap();

    let mut keeper = configure(&gateway, &[]).unwrap().keeper().await.unwrap();
    assert_eq!(keeper.tend(&Duties::default()).await.unwrap_err().kind, ErrorKind::Denied);
}

#[tokio::test]
async fn a_search_finds_tracked_sets_by_name_or_label_whether_selected_or_not() {
    let metadata = r#"<Edmx Version="1.0" xmlns:sap="http://www.sap.com/Protocols/SAPData">
        <Schema Namespace="N"><EntityType Name="T" sap:label="Sales Orders"/>
        <EntitySet Name="Facts" EntityType="N.T" sap:change-tracking="true"/>
        <EntitySet Name="Texts" EntityType="N.T" sap:change-tracking="true" sap:label="Order Notes"/>
        <EntitySet Name="Untracked" EntityType="N.T"/></Schema></Edmx>"#;
    let gateway = gateway(GatewayOptions::default(), 0);
    gateway.intercept(move |_| Some(Reply::new(200, "application/xml", metadata)));
    let connector = configure(&gateway, &[(LIST, ".*Facts")]).unwrap();
    for (search, expected) in [
        ("order", &["Facts: Sales Orders", "Texts: Order Notes"][..]),
        ("notes TEXT", &["Texts: Order Notes"]),
        ("untracked", &[]),
    ] {
        let found = connector.browse(search).await.unwrap().into_iter();
        let lines = found.map(|set| format!("{}: {}", set.table.table, set.description.unwrap()));
        assert_eq!(Vec::from_iter(lines), expected);
    }
}

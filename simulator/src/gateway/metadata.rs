//! The service's `$metadata`.

use super::model::Property;
use super::{Gateway, Service};

const NAMESPACE: &str = Gateway::SERVICE;
const QUEUE_PROPERTIES: &str = r#"
<Property Name="ODQ_CHANGEMODE" Type="Edm.String" MaxLength="1" sap:semantics="change-mode" sap:filterable="false"/>
<Property Name="ODQ_ENTITYCNTR" Type="Edm.Decimal" Precision="37" Scale="0" sap:semantics="entity-counter" sap:filterable="false"/>"#;

fn property(Property { name, kind, sizes }: &Property, is_key: bool) -> String {
    let (kind, facets) = match (kind.as_str(), &sizes[..]) {
        ("Date", _) => ("DateTime", r#" Precision="0" sap:display-format="Date""#.into()),
        (kind, [precision, scale]) => {
            (kind, format!(r#" Precision="{precision}" Scale="{scale}""#))
        }
        (kind, [length]) => (kind, format!(r#" MaxLength="{length}""#)),
        (kind, _) => (kind, String::new()),
    };
    format!(r#"<Property Name="{name}" Type="Edm.{kind}" Nullable="{}"{facets}/>"#, !is_key)
}

pub fn document(service: &Service) -> String {
    let (mut types, mut container) = (String::new(), String::new());
    for (name, set) in &service.sets {
        let all = set.model.properties.iter();
        let mut key: Vec<_> = all.clone().map(|property| property.name.as_str()).collect();
        match service.options.switches.key_lists_everything {
            true => key.extend(["ODQ_CHANGEMODE", "ODQ_ENTITYCNTR"]),
            false => key.truncate(set.model.keys),
        }
        let properties: String =
            all.enumerate().map(|(index, each)| property(each, index < key.len())).collect();
        let key: String =
            key.iter().map(|name| format!(r#"<PropertyRef Name="{name}"/>"#)).collect();
        types += &format!(
            r#"
<EntityType Name="{name}Type"><Key>{key}</Key>{properties}{QUEUE_PROPERTIES}</EntityType>
<EntityType Name="DeltaLinksOf{name}Type"><Key><PropertyRef Name="DeltaToken"/></Key>
<Property Name="DeltaToken" Type="Edm.String" Nullable="false"/>
<Property Name="CreatedAt" Type="Edm.DateTime"/><Property Name="IsInitialLoad" Type="Edm.Boolean"/>
<NavigationProperty Name="ChangesAfter" Relationship="{NAMESPACE}.ChangesOf{name}" FromRole="Link" ToRole="Changes"/>
</EntityType>
<Association Name="ChangesOf{name}">
<End Type="{NAMESPACE}.DeltaLinksOf{name}Type" Multiplicity="1" Role="Link"/>
<End Type="{NAMESPACE}.{name}Type" Multiplicity="*" Role="Changes"/></Association>"#
        );
        container += &format!(
            r#"
<EntitySet Name="{name}" EntityType="{NAMESPACE}.{name}Type" sap:change-tracking="true" sap:maxpagesize="2000000000"/>
<EntitySet Name="DeltaLinksOf{name}" EntityType="{NAMESPACE}.DeltaLinksOf{name}Type"/>
<AssociationSet Name="ChangesOf{name}Set" Association="{NAMESPACE}.ChangesOf{name}">
<End EntitySet="DeltaLinksOf{name}" Role="Link"/><End EntitySet="{name}" Role="Changes"/></AssociationSet>
<FunctionImport Name="SubscribedTo{name}" ReturnType="{NAMESPACE}.ChangeTrackingDetails" m:HttpMethod="GET"/>
<FunctionImport Name="TerminateDeltasFor{name}" ReturnType="{NAMESPACE}.SubscriptionTerminationDetails" m:HttpMethod="GET"/>"#
        );
    }
    format!(
        r#"<?xml version="1.0" encoding="utf-8"?>
<edmx:Edmx Version="1.0" xmlns:edmx="http://schemas.microsoft.com/ado/2007/06/edmx" xmlns:m="http://schemas.microsoft.com/ado/2007/08/dataservices/metadata" xmlns:sap="http://www.sap.com/Protocols/SAPData">
<edmx:DataServices m:DataServiceVersion="2.0">
<Schema Namespace="{NAMESPACE}" xmlns="http://schemas.microsoft.com/ado/2008/09/edm">{types}
<ComplexType Name="ChangeTrackingDetails"><Property Name="SubscribedFlag" Type="Edm.Boolean"/></ComplexType>
<ComplexType Name="SubscriptionTerminationDetails"><Property Name="ResultFlag" Type="Edm.Boolean"/></ComplexType>
<EntityContainer Name="{NAMESPACE}_Entities" m:IsDefaultEntityContainer="true" sap:supported-formats="json">{container}
</EntityContainer></Schema></edmx:DataServices></edmx:Edmx>"#
    )
}

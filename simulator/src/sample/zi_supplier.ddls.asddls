@EndUserText.label: 'Suppliers, with the name of their country'
@Analytics.dataExtraction: { enabled: true, delta.changeDataCapture.automatic: true }
define view entity ZI_Supplier
  as select from lfa1 as Supplier
  association [0..1] to t005t as _Country
    on  _Country.land1 = $projection.Country
    and _Country.spras = $session.system_language
{
  key Supplier.lifnr as Supplier,
      Supplier.name1 as SupplierName,
      Supplier.stras as Street,
      Supplier.ort01 as City,
      Supplier.land1 as Country,
      _Country.landx as CountryName
}
where Supplier.loevm = ''

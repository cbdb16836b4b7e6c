@AbapCatalog.sqlViewName: 'ZIWBSELEMENT'
@EndUserText.label: 'WBS elements, with their project'
@Analytics.dataExtraction.enabled: true
@Analytics.dataExtraction.delta.changeDataCapture.mapping: [
  { table: 'PRPS', role: #MAIN,
    viewElement: ['WBSElementInternalID'], tableElement: ['PSPNR'] },
  { table: 'PROJ', role: #LEFT_OUTER_TO_ONE_JOIN,
    viewElement: ['ProjectInternalID'], tableElement: ['PSPNR'] } ]
define view ZI_WBSElement
  as select from prps
    left outer to one join proj on proj.pspnr = prps.psphi
{
  key prps.pspnr as WBSElementInternalID,
      prps.posid as WBSElement,
      prps.post1 as WBSDescription,
      prps.psphi as ProjectInternalID,
      proj.pspid as Project,
      proj.verna as ProjectManager
}

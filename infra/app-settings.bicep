metadata description = 'Merges settings into those that an app has. A module, as no template can read what it writes.'

param appName string

@description('For names that the app has no value for.')
param defaults object

@secure()
param current object

@secure()
param overrides object

param signInRequested bool

resource app 'Microsoft.Web/sites@2023-12-01' existing = {
  name: appName

  resource authentication 'config' existing = {
    name: 'authsettingsV2'
  }
}

var merged = union(defaults, current, overrides)
var signInExpected = signInRequested || !contains(['', 'false'], toLower(string(merged.?TOOLLOOP_SIGN_IN ?? '')))
// Only App Service authentication strips forged identity headers, so its real state decides, not a parameter.
// On 'pending' the app refuses every caller, where 'false' would make them all one owner.
var platformVerifies = app::authentication.properties.?platform.?enabled ?? false
var signIn = platformVerifies ? 'true' : (signInExpected ? 'pending' : 'false')

resource settings 'Microsoft.Web/sites/config@2023-12-01' = {
  parent: app
  name: 'appsettings'
  properties: union(merged, { TOOLLOOP_SIGN_IN: signIn })
}

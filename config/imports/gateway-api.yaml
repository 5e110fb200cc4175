# Built in, as `host.imports.shipped: [gateway-api]`: see docs/concepts/imports.md.
# It goes by `allow.gateways`, each as NAMESPACE/NAME on the host.

# Left out: backends of another kind or namespace, the filters of a single backend, and extension filters.
- api: {resource: httproutes.gateway.networking.k8s.io, version: v1, kind: HTTPRoute}
  columns:
    - {name: Hostnames, type: string, jsonPath: .spec.hostnames}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
  fields:
    spec.hostnames: routedName
    spec.parentRefs.group: {oneOf: [gateway.networking.k8s.io]}
    spec.parentRefs.kind: {oneOf: [Gateway]}
    spec.parentRefs.name: {allowedObject: gateways}
    spec.parentRefs.namespace: pass
    spec.parentRefs.port: pass
    spec.parentRefs.sectionName: pass
    spec.rules.backendRefs.group: {oneOf: [""]}
    spec.rules.backendRefs.kind: {oneOf: [Service]}
    spec.rules.backendRefs.name: rename
    spec.rules.backendRefs.port: pass
    spec.rules.backendRefs.weight: pass
    spec.rules.filters.type:
      oneOf: [RequestHeaderModifier, RequestMirror, RequestRedirect, ResponseHeaderModifier, URLRewrite]
    spec.rules.filters.requestMirror.backendRef.group: {oneOf: [""]}
    spec.rules.filters.requestMirror.backendRef.kind: {oneOf: [Service]}
    spec.rules.filters.requestMirror.backendRef.name: rename
    spec.rules.filters.requestMirror.backendRef.port: pass
    spec.rules.filters.requestMirror.fraction.denominator: pass
    spec.rules.filters.requestMirror.fraction.numerator: pass
    spec.rules.filters.requestMirror.percent: pass
    spec.rules.filters.requestHeaderModifier.add.name: pass
    spec.rules.filters.requestHeaderModifier.add.value: pass
    spec.rules.filters.requestHeaderModifier.remove: pass
    spec.rules.filters.requestHeaderModifier.set.name: pass
    spec.rules.filters.requestHeaderModifier.set.value: pass
    spec.rules.filters.responseHeaderModifier.add.name: pass
    spec.rules.filters.responseHeaderModifier.add.value: pass
    spec.rules.filters.responseHeaderModifier.remove: pass
    spec.rules.filters.responseHeaderModifier.set.name: pass
    spec.rules.filters.responseHeaderModifier.set.value: pass
    spec.rules.filters.requestRedirect.hostname: pass
    spec.rules.filters.requestRedirect.path.replaceFullPath: pass
    spec.rules.filters.requestRedirect.path.replacePrefixMatch: pass
    spec.rules.filters.requestRedirect.path.type: pass
    spec.rules.filters.requestRedirect.port: pass
    spec.rules.filters.requestRedirect.scheme: pass
    spec.rules.filters.requestRedirect.statusCode: pass
    spec.rules.filters.urlRewrite.hostname: pass
    spec.rules.filters.urlRewrite.path.replaceFullPath: pass
    spec.rules.filters.urlRewrite.path.replacePrefixMatch: pass
    spec.rules.filters.urlRewrite.path.type: pass
    spec.rules.matches.headers.name: pass
    spec.rules.matches.headers.type: pass
    spec.rules.matches.headers.value: pass
    spec.rules.matches.method: pass
    spec.rules.matches.path.type: pass
    spec.rules.matches.path.value: pass
    spec.rules.matches.queryParams.name: pass
    spec.rules.matches.queryParams.type: pass
    spec.rules.matches.queryParams.value: pass
    spec.rules.name: pass
    spec.rules.timeouts.backendRequest: pass
    spec.rules.timeouts.request: pass
  # With no host names, a route would answer to all of its Gateway's.
  required: [spec.hostnames, spec.parentRefs.namespace]

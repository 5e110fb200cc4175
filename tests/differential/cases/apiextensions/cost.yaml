# A rule on the items of `many` is refused by a factor that is its estimated cost, if that is from 2 to 100.
name: cost
base:
  apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: "kites.${id}.example.com"}
  spec:
    group: ${id}.example.com
    scope: Cluster
    names: {plural: kites, kind: Kite}
    versions:
      - name: v1
        served: true
        storage: true
        schema:
          openAPIV3Schema:
            type: object
            properties:
              many:
                type: array
                maxItems: 10000000
                items:
                  type: object
                  properties:
                    "n": {type: integer}
                    s: {type: string, maxLength: 8}
                    t: {type: string, maxLength: 3}
                    e: {type: string, enum: [a, abcdefghijklmnop]}
                    b: {type: string, format: byte, maxLength: 25}
                    d: {type: string, format: duration}
                    w: {type: string, format: date-time}
                    x: {x-kubernetes-int-or-string: true, maxLength: 6}
                    o: {type: object, properties: {a: {type: string, maxLength: 6}}}
                    i: {type: array, maxItems: 2, items: {type: integer}}
                    l: {type: array, maxItems: 3, items: {type: string, maxLength: 4}}
                    m: {type: object, maxProperties: 2, additionalProperties: {type: string, maxLength: 7}}
              text: {type: string}
              words: {type: array, items: {type: string}}
              tags: {type: object, additionalProperties: {type: boolean}}
              spars:
                type: array
                items:
                  type: object
                  required: [name, made, side]
                  properties: {name: {type: string, maxLength: 63}, made: {type: string, format: date}, side: {type: string, default: left}}
create:
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.n > 1 && self.n == 2 || !(self.n != 3)"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.o == self.o && has(self.o.a) && has(self.m.a) && self.m.a == 'abc'"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.s == 'a' || self.s != self.t || self.s < self.t || self.e == self.s"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.s + self.t + 'abc' == self.s + self.s"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.s.contains(self.t) && self.s.startsWith('abcdefghijkl') && self.s.endsWith(self.t)"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.s.matches('^[a-z]+$') && matches(self.t, '^a')"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.s.find('[a-z]+') == self.t && self.t.findAll('a').all(x, true)"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.s.lowerAscii().upperAscii().trim().substring(1) == self.s"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.s.replace('a', 'bc').contains('a') && self.s.replace('ab', 'c').contains('a')"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.t.replace(self.t, 'c').contains('a')"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.s.split(',', 3).all(x, x == 'abc') && self.t.split(',').exists_one(x, x == '')"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.l.join('--').contains('a') && self.l.join().contains('a')"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.s.indexOf('a') + self.s.lastIndexOf('a') + self.l.indexOf('a') + self.i.sum() > self.i.max()"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.l.isSorted() && self.l.min() == 'a' && self.s.charAt(1) == 'a' && self.s.size() > size(self.l)"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.l.all(x, x.contains('a')) && self.l.exists(x, x == 'a') && self.l.exists_one(x, x == self.s)"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.l.all(i, x, i > 1 && x.contains('a')) && self.m.all(k, v, k.contains('a') || v.contains('a'))"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.m.all(k, self.m[k].contains(k) || self.m[k].matches('abcde'))"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.l.map(x, x + 'a')[0].contains('abc')"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.l.map(x, x == 'a', x).size() > 0"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.l.filter(x, x == 'a')[0].contains('abc')"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.i.filter(x, x > 1).all(x, x > 2)"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.l.transformList(i, x, x).size() > 0"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.m.transformMap(k, v, v).size() > 0"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.m.transformMap(k, v, k == 'a', v).size() > 0"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.l.transformMapEntry(i, x, dyn(self.m)).size() > 0"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.s in self.l && self.s in self.m && self.s in ['a', 'b'] && self.s in {'a': 1}"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "['abc', 'defghijklmnop'].all(x, self.s.contains(x)) && ['abcdefghijklmnop'][0].contains(self.s)"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "(self.l + ['a']).all(x, true) && (self.n > 1 ? self.s : self.t + self.t).contains('a')"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "sets.contains(self.l, self.l) && sets.equivalent(self.i, self.i) && sets.intersects(self.l, ['a'])"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.?s.orValue('') == 'abc' && self.?o.a.hasValue() && self.m[?'a'].hasValue() && self.l[?0].value() == 'a'"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.?s.optMap(x, x == 'a').orValue(true) && self.?n.optFlatMap(x, optional.of(x)).hasValue()"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.?o.value().a == self.s && self.l.first().hasValue()"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "type(self.x) == string ? self.x.matches('^a$') : self.x > 1"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.x == self.x && string(self.x).contains('a') && dyn(self.s).contains('a') && self.x < self.x && int(self.x) > 0"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "string(self.b).contains('a') && bytes(self.t) == self.b && strings.quote(self.t).contains('a')"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "'%s and something'.format([self.s]) == 'abc'"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "isURL(self.s) && url(self.s).getHost() == 'a' && url(self.s) == url(self.t)"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "isIP(self.s) && ip(self.s) == ip(self.t) && ip.isCanonical(self.s) && ip(self.s).family() == 4"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "isCIDR(self.s) && cidr(self.s).containsIP(self.t) && cidr(self.s).containsCIDR(cidr(self.t)) && cidr(self.s).ip().isLoopback()"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "isQuantity(self.s) && quantity(self.s).add(1).isLessThan(quantity('1')) && quantity(self.s) == quantity(self.t)"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "isSemver(self.s) && semver(self.s).major() > 1 && semver(self.s) == semver(self.t)"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "format.dns1123Label().validate(self.t).hasValue() && format.named('uri').hasValue()"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.many.items.x-kubernetes-validations:
      [{rule: "self.d > duration('1s') && self.d == self.d && self.w + self.d > self.w && self.w.getFullYear() > 1"}]
  - spec.versions.0.schema.openAPIV3Schema.x-kubernetes-validations:
      [{rule: "self.words.all(a, a == 'b')"}, {rule: "self.tags.all(a, self.tags[a] && a != 'b')"}]
  - spec.versions.0.schema.openAPIV3Schema.x-kubernetes-validations:
      [{rule: "self.words.all(a, a == 'b' || a == 'c' || a == 'd' || a == 'e')"}]
  - spec.versions.0.schema.openAPIV3Schema.x-kubernetes-validations:
      [{rule: "self.spars.all(a, a.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$'))"}]
  - spec.versions.0.schema.openAPIV3Schema.x-kubernetes-validations:
      [{rule: "self.metadata.name.matches('${a*130}')"}, {rule: "self.kind.matches('${a*120}')"}]
  - spec.versions.0.schema.openAPIV3Schema.x-kubernetes-validations:
      [{rule: "true", messageExpression: "'it is ' + self.text"}, {rule: "true", messageExpression: "'it is ' + string(1)"}]
  - spec.versions.0.schema.openAPIV3Schema.x-kubernetes-validations:
      [{rule: "self.text.split(',').all(a, a.contains('b'))"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.text.x-kubernetes-validations:
      [{rule: "self.split(',').all(a, a.contains('b'))"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.spars.items.x-kubernetes-validations:
      [{rule: "self.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.words.items.x-kubernetes-validations:
      [{rule: "self.startsWith('${a*90}')"}, {rule: "self.startsWith('${a*80}')"}]
  - spec.versions.0.schema.openAPIV3Schema.properties.text.x-kubernetes-validations:
      [{rule: "self.matches('${a*100}')"}, {rule: "self.matches('${a*104}')"}, {rule: "self.matches('${a*108}')"}, {rule: "self.matches('${a*112}')"}, {rule: "self.matches('${a*116}')"}, {rule: "self.matches('${a*120}')"}, {rule: "self.matches('${a*124}')"}, {rule: "self.matches('${a*96}')"}, {rule: "self.matches('${a*96}')"}, {rule: "self.matches('${a*96}')"}, {rule: "self.matches('${a*96}')"}, {rule: "self.matches('${a*96}')"}, {rule: "self.matches('${a*96}')"}]

include:
  - local: contrib/gitlab/postern.gitlab-ci.yml

test:
  extends: .postern
  # Built with: COPY --from=postern /postern /usr/local/bin/postern
  image: registry.example.com/node-with-postern
  variables:
    POSTERN_ALLOW: registry.npmjs.org
    POSTERN_FAIL_ON_DENY: "true"
    CONFINED_SCRIPT:
      expand: false # leaves each $ to the shell
      value: |
        npm ci
        npm test

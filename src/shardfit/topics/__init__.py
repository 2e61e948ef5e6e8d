"""Topic models: LDA by collapsed Gibbs sampling, with the word counts rotating among workers."""
